#include "data/dataset/dataset.h"

#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <format>
#include <map>
#include <ranges>
#include <set>
#include <stdexcept>

#include "base/text.h"
#include "data/dataset/image_finder.h"
#include "data/dataset/image_list.h"
#include "data/dataset/labels.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

// The result of compute_file_id for each sample, by Sample::row_index.
using FileIds = std::vector<uint64_t>;

// Lists the first few `directories`, omitting those inside one that is listed.
std::string format_directories(const std::set<std::string>& directories) {
  constexpr size_t kMaxListedCount = 8;
  std::vector<std::string> names;
  std::string_view previous;
  for (const std::string& directory : directories) {
    if (!previous.empty() && directory.starts_with(previous)) continue;
    if (names.size() == kMaxListedCount) return join(names, ", ") + " and others";
    names.push_back(directory.empty() ? "./" : escape_for_terminal(directory));
    previous = directory;
  }
  return join(names, ", ");
}

// Labels each sample by its directory, which is its entry in `data.sources`. Removes the samples
// that are excluded or have no label.
void label_samples(Dataset& data, const ClassNames& names) {
  const std::vector<DirectoryLabels> labels = label_directories(data.sources, data.root, names);
  std::set<std::string> unlabelled_directories;
  std::set<std::string> unknown_class_directories;
  for (const auto& [directory, directory_labels] : std::views::zip(data.sources, labels)) {
    if (directory_labels.is_excluded || directory_labels.generated) continue;
    if (directory_labels.is_ambiguous) {
      throw std::runtime_error(std::format(
          "the path {} names both classes; select one with --real or --generated, or pass --ignore",
          escape_for_terminal((fs::path(data.root) / directory).string())));
    }
    unlabelled_directories.insert(directory);
    if (directory_labels.may_be_class) unknown_class_directories.insert(directory);
  }
  std::erase_if(data.samples,
                [&](const Sample& sample) { return labels[sample.source].is_excluded; });
  const size_t unlabelled_count = std::erase_if(
      data.samples, [&](const Sample& sample) { return !labels[sample.source].generated; });
  for (Sample& sample : data.samples) {
    sample.generated = *labels[sample.source].generated;
    sample.split = labels[sample.source].split;
    sample.class_depth = labels[sample.source].class_depth;
  }

  if (data.count_class(/*generated=*/false) == 0 || data.count_class(/*generated=*/true) == 0)
    unknown_class_directories = unlabelled_directories;
  if (!unknown_class_directories.empty()) {
    throw std::runtime_error(std::format(
        "the class of the images in {} is unknown. Name the class directories real and fake, or "
        "pass --real DIRECTORY, --generated DIRECTORY or --ignore DIRECTORY",
        format_directories(unknown_class_directories)));
  }
  if (unlabelled_count > 0) {
    data.notes.push_back(std::format(
        "left out {} images of unknown class in {}; --real or --generated includes them",
        unlabelled_count, format_directories(unlabelled_directories)));
  }
  if (data.size() > 0 && labels[data.samples.front().source].is_inherited) {
    data.notes.push_back(std::format("according to the directory names in {}, every image is {}",
                                     escape_for_terminal(data.root),
                                     get_class_name(data.samples.front().generated)));
  }
}

Dataset read_directory(const std::string& root, const ClassNames& names, FileIds& file_ids) {
  Dataset data{root};
  StringInterner intern_directory(data.sources);
  const auto add_file = [&](const std::string& path, uint64_t file_id) {
    data.samples.push_back({path, false, Split::unmarked, intern_directory(get_directory(path)), 0,
                            static_cast<int32_t>(data.size())});
    file_ids.push_back(file_id);
  };
  data.notes = for_each_image_file(root, /*skips_cache_directories=*/true, add_file);
  label_samples(data, names);
  return data;
}

Dataset read_csv_dataset(const std::string& path, const DatasetOptions& options,
                         FileIds& file_ids) {
  const std::string text = read_csv_file(path);
  const std::string root = fs::path(path).parent_path();
  const ColumnNames label_names = {"target", "class", "fake", "generated", "real"};
  CsvReader csv = open_image_list(text, options, label_names);
  const auto identify_file = [&](const ListRow& row) {
    const std::string full_path =
        root.empty() || row.path.starts_with('/') ? row.path : root + "/" + row.path;
    struct stat status{};
    if (stat(full_path.c_str(), &status) != 0 && escape_for_terminal(row.path).contains("\\x{")) {
      throw std::runtime_error(std::format("{} is not UTF-8; save the file as CSV UTF-8",
                                           escape_for_terminal(row.path)));
    }
    file_ids.push_back(compute_file_id(full_path, status));
  };
  return read_image_list(csv, root, options,
                         {.extra_label_names = label_names, .on_row = identify_file});
}

// If no sample has a split, assigns the split of the directory that contains all samples.
void apply_enclosing_split(Dataset& data) {
  if (std::ranges::max(data.samples | std::views::transform(&Sample::split)) != Split::unmarked)
    return;
  const Split split =
      find_enclosing_split(fs::path(data.root) / get_directory(data.find_common_prefix()) / ".");
  for (Sample& sample : data.samples) sample.split = split;
}

// Returns the sample indices of each file whose inode occurs more than once. Hard links count as
// separate files, like copies. Only the canonical path distinguishes them from symbolic links, and
// it is slow to compute, so the inodes are compared first.
auto group_samples_by_file(const Dataset& data, const FileIds& file_ids) {
  std::vector<std::pair<uint64_t, int32_t>> order;  // (file ID, sample index)
  for (int32_t i = 0; i < data.size(); ++i)
    order.emplace_back(file_ids[data.samples[i].row_index], i);
  std::ranges::sort(order);
  const auto has_same_id = [](const auto& a, const auto& b) { return a.first == b.first; };
  std::map<uint64_t, std::vector<int32_t>> groups;
  for (const auto& entries : order | std::views::chunk_by(has_same_id)) {
    if (entries.size() == 1) continue;
    for (const auto& [file_id, index] : entries) {
      std::error_code ignored;  // A missing file has an empty canonical path.
      groups[file_id ^ fs::hash_value(fs::canonical(data.get_path(index), ignored))].push_back(
          index);
    }
  }
  return groups;
}

// Throws if two samples of one file have contradictory labels or splits. Requires kept.split >=
// sample.split.
void check_same_file(const Sample& sample, const Sample& kept) {
  if (sample.generated != kept.generated) {
    throw std::runtime_error(std::format(
        "{} is labelled both real and generated{}", escape_for_terminal(kept.path),
        sample.path == kept.path ? ""
                                 : ": " + escape_for_terminal(sample.path) + " is the same file"));
  }
  if (sample.path == kept.path && sample.split == Split::train && kept.split > Split::train) {
    throw std::runtime_error(std::format("{} is listed in both train and {}",
                                         escape_for_terminal(kept.path),
                                         get_split_name(kept.split)));
  }
}

// Identifies a sample's set: by the set column, or else by the path above the class directory.
using SetKey = std::pair<int32_t, std::string_view>;
SetKey get_set_key(const Dataset& data, const Sample& sample) {
  size_t end = 0;
  for (int i = 0; i < sample.class_depth && data.sets[sample.set].empty(); ++i)
    end = sample.path.find_first_of("/\\", end) + 1;
  return {sample.set, std::string_view(sample.path).substr(0, end)};
}

// Keeps one sample per file: the first with the greatest Split value. A real image is also kept,
// with Sample::is_duplicate, in each other set that has generated images to compare it with.
void remove_repeated_files(Dataset& data, const FileIds& file_ids) {
  std::vector<bool> is_removed(file_ids.size());  // By Sample::row_index.
  // Pairs of (sample index, index of the kept sample).
  std::vector<std::pair<int32_t, int32_t>> shared_real_samples;
  const auto get_split = [&](int32_t index) { return data.samples[index].split; };
  for (const auto& [file_hash, indices] : group_samples_by_file(data, file_ids)) {
    const int32_t kept_index = *std::ranges::max_element(indices, {}, get_split);
    for (const int32_t index : indices) {
      if (index == kept_index) continue;
      const Sample& sample = data.samples[index];
      check_same_file(sample, data.samples[kept_index]);
      is_removed[sample.row_index] = true;
      if (!sample.generated && sample.split == get_split(kept_index))
        shared_real_samples.emplace_back(index, kept_index);
    }
  }

  std::set<SetKey> sets_with_generated_images;
  for (const Sample& sample : data.samples) {
    if (!shared_real_samples.empty() && sample.generated && !is_removed[sample.row_index])
      sets_with_generated_images.insert(get_set_key(data, sample));
  }
  std::set<std::pair<int32_t, SetKey>> memberships;  // (index of the kept sample, set)
  for (const auto& [index, kept_index] : shared_real_samples) {
    Sample& sample = data.samples[index];
    const SetKey set = get_set_key(data, sample);
    memberships.emplace(kept_index, get_set_key(data, data.samples[kept_index]));
    sample.is_duplicate =
        sets_with_generated_images.contains(set) && memberships.emplace(kept_index, set).second;
    is_removed[sample.row_index] = !sample.is_duplicate;
  }

  const auto should_remove = [&](const Sample& sample) -> bool {
    return is_removed[sample.row_index];
  };
  const auto first_removed = std::ranges::find_if(data.samples, should_remove);
  if (first_removed == data.samples.end()) return;
  const std::string example = escape_for_terminal(first_removed->path);
  data.notes.push_back(
      std::format("left out {} further paths to a file that is already counted, such as {}",
                  std::erase_if(data.samples, should_remove), example));
}

}  // namespace

int32_t StringInterner::operator()(std::string_view name) {
  if (const auto entry = indices_.find(name); entry != indices_.end()) return entry->second;
  names_.emplace_back(name);
  return indices_.emplace(name, names_.size() - 1).first->second;
}

int64_t Dataset::count_class(bool generated) const {
  return std::ranges::count(samples, generated, &Sample::generated);
}

std::string Dataset::get_path(int64_t index) const {
  return fs::path(root) / samples.at(index).path;
}

std::string_view Dataset::find_common_prefix() const {
  std::string_view prefix = samples.empty() ? std::string_view() : samples.front().path;
  for (const Sample& sample : samples)
    prefix = {prefix.begin(), std::ranges::mismatch(prefix, sample.path).in1};
  return prefix;
}

uint64_t Dataset::compute_fingerprint() const {
  uint64_t hash = 0;
  for (const Sample& sample : samples)
    hash = XXH64(sample.path.data(), sample.path.size(), hash + (sample.generated ? 1 : 0));
  return hash;
}

Dataset find_dataset(const std::string& directory_or_csv, const DatasetOptions& options) {
  try {
    FileIds file_ids;
    std::error_code ignored;
    Dataset data = fs::is_directory(directory_or_csv, ignored)
                       ? read_directory(directory_or_csv, options.class_names, file_ids)
                       : read_csv_dataset(directory_or_csv, options, file_ids);
    if (data.samples.empty()) throw std::runtime_error("the data set has no images");
    apply_enclosing_split(data);
    remove_repeated_files(data, file_ids);
    return data;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        std::format("cannot use {}: {}", escape_for_terminal(directory_or_csv), error.what()));
  }
}

}  // namespace patchcraft
