#include <filesystem>
#include <string>
#include <system_error>

#include "base/files.h"
#include "base/text.h"
#include "data/dataset/split_record.h"
#include "patchcraft/models/model.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"
#include "tools/cli/output_paths.h"

namespace patchcraft::tools {
namespace {

namespace fs = std::filesystem;

struct ConvertOptions {
  std::string input_path;
  std::string output_path;
  bool force = false;
};

bool has_content(const std::string& path, const std::string& bytes) {
  std::error_code ignored;
  return fs::file_size(path, ignored) == bytes.size() &&
         as_text(InputFile(path).read_prefix(bytes.size())) == bytes;
}

int run_convert(const ConvertOptions& options) {
  Model model = load_model(options.input_path);
  if (model.provenance.empty())
    model.provenance = "converted from " + fs::path(options.input_path).filename().string();
  const std::string bytes = serialize_model(model);
  // Replacing a file with identical contents needs no --force.
  OutputPaths({options.input_path}, options.force || has_content(options.output_path, bytes))
      .add(options.output_path, OutputKind::model);
  write_split_files(read_split_files(model.provenance, options.input_path), options.output_path);
  write_file(options.output_path, bytes);
  print_result("wrote {} (model {})\n", escape_for_terminal(options.output_path),
               model.compute_hash());
  return kSuccess;
}

}  // namespace

Command make_convert_command() {
  Command command("convert", "Save a model as safetensors", R"(
  patchcraft convert RPTC.pth model.safetensors)");
  ConvertOptions& options = command.set_handler(run_convert);
  command.add_string("IN", options.input_path, "FILE", "A .pth or .safetensors file, or built-in")
      .set_required();
  command.add_string("OUT", options.output_path, "FILE", "The .safetensors file to write")
      .set_required();
  add_force_option(command, options.force);
  return command;
}

}  // namespace patchcraft::tools
