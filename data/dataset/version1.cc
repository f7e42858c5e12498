#include "data/dataset/version1.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <format>
#include <set>
#include <stdexcept>

#include "base/text.h"
#include "data/dataset/image_finder.h"
#include "data/dataset/image_list.h"
#include "data/dataset/labels.h"
#include "data/image/decode.h"
#include "data/image/signatures.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

// Unlike get_directory, this does not treat a backslash as a separator.
std::string_view get_parent(std::string_view path) {
  return path.substr(0, path.rfind('/') + 1);
}

DirectoryLabels label_directory(std::string_view directory) {
  DirectoryLabels labels;
  std::optional<bool> weak_label;
  Split previous_split = Split::unmarked;
  for (const fs::path& component : fs::path(directory)) {
    std::string name = to_lower_case(component.string());
    if (name == "0_real" || name == "real" || name == "1_fake" || name == "fake")
      labels.generated = name.ends_with("fake");
    if ((name == "nature" || name == "ai") && (!weak_label || previous_split != Split::unmarked))
      weak_label = name == "ai";
    std::erase_if(name, [](char c) { return std::string_view("0123456789_- ").contains(c); });
    for (const std::string_view suffix : {"set", "data", "images", "split"}) {
      if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    }
    previous_split = parse_split_v1(name);
    labels.split = std::max(labels.split, previous_split);
  }
  if (!labels.generated) labels.generated = weak_label;
  return labels;
}

Dataset read_directory(const std::string& root) {
  Dataset data{root};
  StringInterner intern_source(data.sources);
  std::string directory;
  DirectoryLabels labels;
  const auto add_file = [&](const std::string& path, uint64_t /*file_id*/) {
    if (get_parent(path) != directory) labels = label_directory(directory = get_parent(path));
    if (labels.generated && is_image_file_v1(fs::path(root) / path))
      data.samples.push_back({path, *labels.generated, labels.split, intern_source(directory)});
  };
  for_each_image_file(root, /*skips_cache_directories=*/false, add_file);
  return data;
}

Dataset read_csv_dataset(const std::string& list_path) {
  Dataset data{fs::path(list_path).parent_path()};
  StringInterner intern_source(data.sources);
  StringInterner intern_set(data.sets);
  const std::string text = read_csv_file(list_path);
  CsvReader csv(text, {{"path"}, {"label"}}, has_image_extension);
  std::vector<ColumnIndex> columns;
  for (const char* name : {"path", "label", "split", "set", "source"})
    columns.push_back(csv.find_column({name}));
  csv.read_rows([&] {
    const std::string path = normalize_listed_path(data.root, csv.get_cell(columns[0]));
    const std::string_view split = csv.get_cell(columns[2]);
    const std::string_view set = csv.get_cell(columns[3]);
    std::string_view source = csv.get_cell(columns[4]);
    if (source.empty())
      source = set.empty() || parse_split_v1(set) != Split::unmarked ? get_parent(path) : set;
    data.samples.push_back({path, parse_label(csv.get_cell(columns[1])),
                            parse_split_v1(split.empty() ? set : split), intern_source(source),
                            intern_set(set)});
  });

  // In absolute paths, only the directories below the common one name a split.
  const std::string_view common = get_parent(data.find_common_prefix());
  const size_t offset = common.starts_with('/') ? common.size() : 0;
  for (Sample& sample : data.samples) {
    if (sample.split == Split::unmarked)
      sample.split = label_directory(get_parent(sample.path).substr(offset)).split;
  }
  return data;
}

// Selects by a hash of the path, so that a file that is listed twice stays in one split.
Dataset extract_holdout(Dataset& train, const SplitRequest& request, int64_t max_pixels) {
  const auto hash_path = [&](const Sample& sample) {
    return XXH64(sample.path.data(), sample.path.size(), request.seed);
  };
  const auto is_readable = [&](int64_t index) {
    return catch_file_error([&] { read_image(train.get_path(index), {max_pixels}); }).has_value();
  };
  uint64_t max_hashes[2] = {};
  for (const bool generated : {false, true}) {
    std::vector<std::pair<uint64_t, int64_t>> order;  // (hash, sample index)
    for (int64_t i = 0; i < train.size(); ++i) {
      if (train.samples[i].generated == generated)
        order.emplace_back(hash_path(train.samples[i]), i);
    }
    const int64_t max_count = std::ssize(order) - 1;
    if (max_count < 1)
      throw std::runtime_error("a class with one image cannot be split; pass --val");
    std::ranges::sort(order);
    int64_t min_count = 1;  // The holdout must contain a readable file.
    while (min_count < max_count && !is_readable(order[min_count - 1].second)) ++min_count;
    const int64_t count =
        std::llround(request.holdout_fraction * static_cast<double>(order.size()));
    max_hashes[generated ? 1 : 0] = order[std::clamp(count, min_count, max_count) - 1].first;
  }
  return extract_samples(train, [&](const Sample& sample) {
    return hash_path(sample) <= max_hashes[sample.generated ? 1 : 0];
  });
}

void remove_validation_files_from_training(TrainingData& data) {
  using Inode = std::optional<std::pair<dev_t, ino_t>>;
  const auto find_inode = [](const fs::path& root, const Sample& sample) -> Inode {
    struct stat status{};
    if (stat((root / sample.path).c_str(), &status) != 0) return std::nullopt;
    return std::pair(status.st_dev, status.st_ino);
  };
  std::set<Inode> validation_inodes;
  for (const Sample& sample : data.validation.samples)
    validation_inodes.insert(find_inode(data.validation.root, sample));
  validation_inodes.erase(std::nullopt);
  Dataset remaining = data.train;
  const size_t overlap_count = std::erase_if(remaining.samples, [&](const Sample& sample) {
    return validation_inodes.contains(find_inode(data.train.root, sample));
  });
  if (overlap_count == 0) return;
  if (remaining.count_class(/*generated=*/false) == 0 ||
      remaining.count_class(/*generated=*/true) == 0) {
    data.notes.push_back(std::format(
        "WARNING: {} training images, a whole class or more, are validation images too; the "
        "validation metrics are invalid",
        overlap_count));
    return;
  }
  data.train = std::move(remaining);
  data.notes.push_back(
      std::format("left out {} training images that are validation images too", overlap_count));
}

}  // namespace

Dataset find_dataset_v1(const std::string& directory_or_csv) {
  try {
    std::error_code ignored;
    Dataset data = fs::is_directory(directory_or_csv, ignored) ? read_directory(directory_or_csv)
                                                               : read_csv_dataset(directory_or_csv);
    if (data.samples.empty()) throw std::runtime_error("the data set has no labelled images");
    return data;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        std::format("cannot use {}: {}", escape_for_terminal(directory_or_csv), error.what()));
  }
}

Split parse_split_v1(std::string_view name) {
  const std::string word = to_lower_case(name);
  if (word == "train" || word == "training") return Split::train;
  if (word == "val" || word == "valid" || word == "validation") return Split::validation;
  return word == "test" || word == "testing" ? Split::test : Split::unmarked;
}

void complete_split_v1(TrainingData& data, const SplitRequest& request, int64_t max_pixels) {
  if (data.validation.size() == 0)
    data.validation = extract_holdout(data.train, request, max_pixels);
  remove_validation_files_from_training(data);
}

}  // namespace patchcraft
