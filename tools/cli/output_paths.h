// Decides which files a command may replace. base/files.h replaces them atomically.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/dataset/dataset.h"

namespace patchcraft::tools {

enum class OutputKind { model, batch, scores, patches, image, gallery, evaluation, explanation };

inline constexpr std::string_view kPatchesHeader = "x,y,diversity\n";

// The output files of one command. Add them before the work starts, so that a bad path fails early.
class OutputPaths {
 public:
  // Empty strings in `input_paths` are ignored.
  OutputPaths(std::vector<std::string> input_paths, bool force);

  // Throws if `path` is not writable, or is an input or another output. Without `force`, also
  // throws if the file has content other than an earlier output of `kind`; for OutputKind::model,
  // any content. An empty `path` is ignored.
  void add(const std::string& path, OutputKind kind);

  // For inputs that are discovered later. Throws if one is the same file as an output.
  void check_input(const std::string& input_path) const;
  void check_inputs(const Dataset& dataset) const;

 private:
  void add_file(const std::string& path, OutputKind kind);

  std::vector<std::string> input_paths_;
  std::vector<std::string> output_paths_;
  std::vector<std::string> existing_output_paths_;
  bool force_;
};

// Inserts a metadata tag into the result of encode_png or encode_jpeg. OutputPaths recognizes an
// earlier output of OutputKind::image by this tag.
std::string add_software_tag(std::string encoded_image);

}  // namespace patchcraft::tools
