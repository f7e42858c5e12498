// The paper's "Smash and Reconstruction": crops random patches and tiles them into two mosaics, one
// of the patches with the least texture (poor) and one of those with the most (rich).
#include <filesystem>
#include <format>
#include <list>
#include <stdexcept>

#include "base/files.h"
#include "base/text.h"
#include "patchcraft/detection/detector.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"
#include "tools/cli/output_paths.h"

namespace patchcraft::tools {
namespace {

namespace fs = std::filesystem;

struct SmashOptions {
  std::string image_path;
  std::string output_directory;
  std::string model_path;
  DetectorOptions detector;
  bool force = false;
};

std::string format_patches_csv(const View& view) {
  std::string csv(kPatchesHeader);
  for (const Patch& patch : view.patches)
    csv += std::format("{},{},{}\n", patch.position.x, patch.position.y, patch.diversity);
  return csv;
}

int run_smash(const SmashOptions& options) {
  // Without --model, write the inputs of both the paper's network, Model(), and the built-in model.
  std::vector<Model> models;
  if (options.model_path.empty()) models.emplace_back();
  models.push_back(load_model_or_default(options.model_path));

  const fs::path directory = options.output_directory;
  std::vector<std::pair<fs::path, std::string>> files;  // Path and contents.
  try {
    const DecodedImage decoded = read_image(options.image_path, {options.detector.max_pixels});
    if (!decoded.note.empty()) print_notes({decoded.note});
    for (const Model& model : models) {
      const SampledViews sampled =
          preprocess_image(decoded.image, Policy::detection, model, {.seed = options.detector.seed},
                           decoded.orientation);
      if (files.empty()) {
        if (sampled.views.empty())
          throw std::runtime_error("cannot sample a patch; " + sampled.abstention_reason);
        files.emplace_back(directory / "patches.csv", format_patches_csv(sampled.views.front()));
      }
      for (const View& view : sampled.views) {
        for (size_t i = 0; i < view.inputs.size(); ++i) {
          files.emplace_back(directory / (model.network->get_view_layout().inputs[i].name + ".png"),
                             add_software_tag(encode_png(view.inputs[i])));
        }
      }
    }
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        std::format("{}: {}", escape_for_terminal(options.image_path), error.what()));
  }
  make_directories(directory);
  OutputPaths outputs({options.image_path, options.model_path}, options.force);
  std::list<OutputFile> staged_files;  // All are written before any is replaced.
  for (const auto& [path, bytes] : files) {
    outputs.add(path, path.extension() == ".png" ? OutputKind::image : OutputKind::patches);
    staged_files.emplace_back(path).append(bytes);
  }
  for (OutputFile& file : staged_files) file.commit();
  for (const auto& [path, bytes] : files) print_result("{}\n", escape_for_terminal(path.string()));
  return kSuccess;
}

}  // namespace

Command make_smash_command() {
  Command command("smash", "Write an image's poor and rich texture mosaics", R"(
  patchcraft smash photo.jpg --out mosaics --seed 7)");
  SmashOptions& options = command.set_handler(run_smash);
  command.add_string("IMAGE", options.image_path, "FILE", "The input image").set_required();
  command
      .add_string("--out", options.output_directory, "DIR",
                  "Directory for the mosaics and patches.csv")
      .set_required();
  add_model_option(
      command, options.model_path,
      "Write only this model's mosaics (default: the paper's and the built-in model's)");
  add_force_option(command, options.force);
  add_sampling_options(command, options.detector);
  return command;
}

}  // namespace patchcraft::tools
