#include "data/dataset/splits.h"

#include <filesystem>
#include <format>
#include <stdexcept>

#include "base/text.h"
#include "data/dataset/labels.h"
#include "data/dataset/version1.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

Dataset find_samples(const std::string& path, const SplitRequest& request) {
  if (request.uses_v1_rules) return find_dataset_v1(path);
  Dataset data = find_dataset(path, request.dataset_options);
  std::erase_if(data.samples, [](const Sample& sample) { return sample.is_duplicate; });
  return data;
}

using SplitParser = Split (*)(std::string_view name);

Dataset extract_split(Dataset& dataset, Split split) {
  return extract_samples(dataset, [&](const Sample& sample) { return sample.split == split; });
}

// Returns the validation split of the data set at `path`, or all its samples if it has no such
// split.
Dataset find_validation(const std::string& path, const SplitRequest& request) {
  Dataset dataset = find_samples(path, request);
  Dataset marked = extract_split(dataset, Split::validation);
  return marked.samples.empty() ? dataset : marked;
}

// Returns an empty path for a CSV file.
fs::path resolve_directory(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? fs::canonical(path) : "";
}

// For .../train or .../train/cats, returns .../val or .../val/cats if that exists, or else "".
std::string find_validation_directory(const fs::path& directory, SplitParser parse_split_name) {
  for (fs::path ancestor = directory; ancestor.has_relative_path();
       ancestor = ancestor.parent_path()) {
    if (parse_split_name(ancestor.filename().string()) != Split::train) continue;
    const fs::path sibling = find_sibling_directory(ancestor, [&](const std::string& name) {
      return parse_split_name(name) == Split::validation;
    });
    if (sibling.empty()) continue;
    const fs::path counterpart =
        ancestor == directory ? sibling : sibling / directory.lexically_relative(ancestor);
    if (fs::is_directory(counterpart)) return counterpart;
  }
  return "";
}

}  // namespace

void check_not_held_out(const std::string& path) {
  if (find_enclosing_split(resolve_directory(path)) != Split::unmarked) {
    throw std::runtime_error(
        std::format("{} is in a validation or test directory, which is never trained on",
                    escape_for_terminal(path)));
  }
}

TrainingData find_marked_splits(const SplitRequest& request) {
  if (!request.uses_v1_rules) check_not_held_out(request.data);
  TrainingData data{find_samples(request.data, request)};
  data.notes = data.train.notes;
  data.unused = extract_split(data.train, Split::test);
  if (data.unused.size() > 0)
    data.notes.push_back(std::format("left out {} images marked as test", data.unused.size()));
  data.validation = extract_split(data.train, Split::validation);

  const std::string validation_path =
      request.validation.empty() && data.validation.size() == 0
          ? find_validation_directory(resolve_directory(request.data),
                                      request.uses_v1_rules ? parse_split_v1 : parse_split)
          : request.validation;
  if (!validation_path.empty()) {
    data.unused.samples.append_range(data.validation.samples);
    data.validation = find_validation(validation_path, request);
    data.validation_source = escape_for_terminal(validation_path);
  } else if (data.validation.size() > 0) {
    data.validation_source = "the data set's validation split";
  } else {
    data.validation_source =
        std::format("a seeded {:g} % of each class", 100 * request.holdout_fraction);
  }
  return data;
}

}  // namespace patchcraft
