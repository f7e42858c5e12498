#include "tools/cli/output_paths.h"

#include <algorithm>
#include <filesystem>
#include <format>
#include <system_error>
#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "patchcraft/evaluation/score_files.h"
#include "patchcraft/report/page.h"

namespace patchcraft::tools {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr auto kOtherModelExtensions = {".pth",   ".pt", ".ckpt",   ".pkl",  ".onnx", ".h5",
                                        ".keras", ".pb", ".tflite", ".gguf", ".npz",  ".mlmodel"};

// Returns the offset and the bytes of the tag that marks an image as this program's output: a PNG
// tEXt chunk after IHDR, or a JPEG COM segment after the JFIF header.
std::pair<size_t, std::string_view> get_software_tag(std::string_view encoded_image) {
  if (encoded_image.starts_with("\x89PNG"))
    return {33, "\0\0\0\x13tEXtSoftware\0patchcraft\xc2\x8a\x86\xe8"sv};
  return {20, "\xff\xfe\0\x0cpatchcraft"sv};
}

// Whether a file that begins with `file_start` may be replaced without --force.
bool is_replaceable(std::string_view file_start, OutputKind kind) {
  const auto [tag_offset, tag] = get_software_tag(file_start);
  switch (kind) {
    case OutputKind::model:
      return false;
    case OutputKind::batch:  // The names of two tensors, in a safetensors header.
      return file_start.contains(R"("labels":{)") && file_start.contains(R"("poor":{)");
    case OutputKind::scores:
      return file_start.starts_with(kScoresHeader);
    case OutputKind::patches:
      return file_start.starts_with(kPatchesHeader);
    case OutputKind::image:
      return file_start.find(tag) == tag_offset;
    case OutputKind::gallery:
      return report::has_page_title(file_start, report::kGalleryTitle);
    case OutputKind::evaluation:
      return report::has_page_title(file_start, report::kEvaluationTitle);
    case OutputKind::explanation:
      return report::has_page_title(file_start, report::kExplanationTitle);
  }
  std::unreachable();
}

void check_distinct(const std::string& path, const std::string& other_path, const char* role) {
  std::error_code ignored;
  if (fs::equivalent(path, other_path, ignored))
    throw_write_error(
        path, std::format("it is the same file as {} {}", role, escape_for_terminal(other_path)));
}

}  // namespace

OutputPaths::OutputPaths(std::vector<std::string> input_paths, bool force)
    : input_paths_(std::move(input_paths)), force_(force) {}

void OutputPaths::add(const std::string& path, OutputKind kind) {
  std::error_code ignored;
  if (path.empty() || (kind == OutputKind::scores && fs::is_other(path, ignored))) return;
  const std::string extension = to_lower_case(fs::path(path).extension().string());
  if (kind == OutputKind::model && std::ranges::contains(kOtherModelExtensions, extension))
    throw_write_error(path, "the format is safetensors; name it *.safetensors");
  add_file(path, kind);
  if (kind == OutputKind::scores) add_file(get_partial_path(path), kind);
}

void OutputPaths::add_file(const std::string& path, OutputKind kind) {
  check_writable(path);
  const std::string target = resolve_path(path);
  if (std::ranges::contains(output_paths_, target))
    throw_write_error(path, "it is the same file as another output");
  output_paths_.push_back(target);
  if (!fs::exists(path)) return;
  existing_output_paths_.push_back(path);
  for (const std::string& input_path : input_paths_) check_input(input_path);
  for (const char* stream : {"/dev/stdout", "/dev/stderr"}) check_distinct(path, stream, "output");
  if (force_ || fs::is_empty(path)) return;
  const auto replaceable = catch_file_error(
      [&] { return is_replaceable(as_text(InputFile(path).read_prefix(4096)), kind); });
  if (!replaceable) throw_write_error(path, replaceable.error());
  if (!*replaceable) {
    throw_write_error(path, std::format("it exists{}; choose another name, or pass --force",
                                        kind == OutputKind::model
                                            ? ""
                                            : " and is not an earlier output of the same kind"));
  }
}

void OutputPaths::check_input(const std::string& input_path) const {
  for (const std::string& path : existing_output_paths_) check_distinct(path, input_path, "input");
}

void OutputPaths::check_inputs(const Dataset& dataset) const {
  for (int64_t index = 0; index < dataset.size(); ++index) check_input(dataset.get_path(index));
}

std::string add_software_tag(std::string encoded_image) {
  const auto [offset, tag] = get_software_tag(encoded_image);
  return std::move(encoded_image.insert(offset, tag));
}

}  // namespace patchcraft::tools
