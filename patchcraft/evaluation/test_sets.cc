#include "patchcraft/evaluation/test_sets.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <format>
#include <span>
#include <stdexcept>

#include "base/text.h"
#include "data/dataset/labels.h"
#include "patchcraft/evaluation/benchmark.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;
using Directories = std::vector<std::string>;

// Maps each directory that contains samples to the path components above its class directory.
std::map<std::string, Directories, std::less<>> list_class_parents(const Dataset& data) {
  std::map<std::string, Directories, std::less<>> parents;
  for (const Sample& sample : data.samples) {
    std::string_view directory = get_directory(sample.path);
    if (parents.contains(directory)) continue;
    Directories& names = parents[std::string(directory)];
    for (int i = 0; i < sample.class_depth; ++i) {
      const size_t end = directory.find_first_of("/\\");
      if (end > 0) names.emplace_back(directory.substr(0, end));
      directory.remove_prefix(end + 1);
    }
  }
  return parents;
}

bool is_split_name(const std::string& name) {
  return parse_name(name).split != Split::unmarked;
}

// The path up to the first directory that is one of the benchmark's sets, or "".
std::string find_benchmark_directory(std::span<const std::string> directories) {
  const auto iterator = std::ranges::find_if(
      directories, [](const std::string& name) { return find_benchmark_set(name).has_value(); });
  if (iterator == directories.end()) return "";
  return join(std::span(directories.begin(), iterator + 1), "/");
}

// The benchmark's ProGAN set has an object category named train. Below a benchmark set, train is
// therefore a split only if that set also has a held-out split.
void remove_training_images(Dataset& data) {
  std::map<std::string, std::string, std::less<>> scopes;  // Directory -> benchmark set, or "".
  for (const auto& [directory, parents] : list_class_parents(data)) {
    const std::string set = find_benchmark_directory(parents);
    scopes[directory] = std::ranges::any_of(split_and_trim(set, '/'), is_split_name) ? "" : set;
  }
  const auto get_scope = [&](const Sample& sample) {
    return scopes.find(get_directory(sample.path))->second;
  };
  std::set<std::string> held_out_locations;
  for (const Sample& sample : data.samples) {
    if (sample.split > Split::train) held_out_locations.insert({"", get_scope(sample)});
  }
  std::erase_if(data.samples, [&](const Sample& sample) {
    return sample.split == Split::train && held_out_locations.contains(get_scope(sample));
  });
}

// The train command also trains on images without a split. They are removed if their path equals
// that of a held-out split without the split name (real/ and test/real/). Other such images may be
// separate test sets, and are kept.
void remove_unmarked_training_images(Dataset& data) {
  std::map<std::string, Directories, std::less<>> locations = list_class_parents(data);
  for (auto& [directory, parents] : locations) std::erase_if(parents, is_split_name);
  const auto get_location = [&](const Sample& sample) -> const Directories& {
    return locations.find(get_directory(sample.path))->second;
  };
  std::set<Directories> held_out_locations;
  for (const Sample& sample : data.samples) {
    if (sample.split > Split::train) held_out_locations.insert(get_location(sample));
  }
  int64_t kept_count = 0;
  std::erase_if(data.samples, [&](const Sample& sample) {
    if (sample.split != Split::unmarked) return false;
    const bool has_held_out_sibling =
        data.sets[sample.set].empty() && held_out_locations.contains(get_location(sample));
    kept_count += has_held_out_sibling ? 0 : 1;
    return has_held_out_sibling;
  });
  if (kept_count > 0 && !held_out_locations.empty()) {
    data.notes.push_back(std::format(
        "{} of the images are not marked as val or test; the train command would use them",
        kept_count));
  }
}

// `paths` is a non-empty map whose values are Directories.
Directories find_common_prefix(const auto& paths) {
  Directories prefix = paths.begin()->second;
  for (const auto& [key, path] : paths)
    prefix.erase(std::ranges::mismatch(prefix, path).in1, prefix.end());
  return prefix;
}

// Returns the path components that identify `source`, which is a directory if it ends with a slash.
// Class and split names are omitted, unless they may also name a generator or a subject, as in
// fake/deepfake/ and flux/dev/.
Directories list_source_components(const std::string& source) {
  if (!source.ends_with('/')) return {source};
  Directories names = split_and_trim(source, '/');
  std::erase(names, "");
  Directories components;
  for (const std::string& name : names) {
    const ParsedName parsed_name = parse_name(name);
    const bool is_split =
        parse_split(name) != Split::unmarked && !(parsed_name.is_dev && &name == &names.back());
    if (!is_split && parsed_name.confidence != Confidence::strong) components.push_back(name);
  }
  return components;
}

// `sources` has the source indices of one set: [0] of its real images, [1] of its generated images.
Generators group_sources_by_generator(const Dataset& data,
                                      const std::array<std::set<int32_t>, 2>& sources) {
  if (sources[1].size() < 2) return {};
  std::map<int32_t, Directories> components;
  for (const int32_t source : sources[1])
    components[source] = list_source_components(data.sources[source]);
  const size_t prefix_size = find_common_prefix(components).size();

  Generators generators;
  for (const auto& [source, names] : components) {
    if (names.size() > prefix_size) generators[names[prefix_size]].insert(source);
  }
  // Numbered directories are shards of a data set, not generators.
  std::erase_if(generators, [](const auto& generator) {
    return generator.first.find_first_not_of("0123456789") == std::string::npos;
  });
  for (const int32_t source : sources[0]) {
    for (const std::string& name : list_source_components(data.sources[source])) {
      if (generators.contains(name)) return {};
    }
  }
  return generators.size() < 2 ? Generators() : generators;
}

}  // namespace

void keep_split(Dataset& data, const std::string& split_name) {
  const int64_t initial_count = data.size();
  if (split_name == "auto") {
    remove_training_images(data);
    remove_unmarked_training_images(data);
  } else if (split_name != "all") {
    const Split requested = parse_split(split_name);
    std::erase_if(data.samples, [&](const Sample& sample) { return sample.split != requested; });
  }
  if (data.samples.empty())
    throw std::runtime_error(std::format("no image is marked as {}", split_name));
  if (data.size() < initial_count) {
    data.notes.push_back(
        std::format("left out {} images that are not {}; --split all includes them",
                    initial_count - data.size(),
                    split_name == "auto" ? "held out" : "marked as " + split_name));
  }
}

void assign_set_names(Dataset& data) {
  const auto parents = list_class_parents(data);
  const Directories common_prefix = find_common_prefix(parents);
  // The name of a set that has no directory below the common prefix.
  std::error_code ignored;
  const fs::path root = fs::absolute(fs::path(data.root) / ".", ignored).lexically_normal();
  std::string default_name = root.parent_path().filename();
  for (const std::string& directory : common_prefix) {
    if (find_benchmark_set(directory) || !find_benchmark_set(default_name))
      default_name = directory;
  }
  if (default_name.empty()) default_name = "images";

  std::map<std::string, std::string, std::less<>> names;  // By directory.
  std::set<std::string> benchmark_names;
  for (const auto& [directory, directories] : parents) {
    const auto suffix = std::span(directories).subspan(common_prefix.size());
    std::string name = find_benchmark_directory(suffix);
    if (name.empty())
      name = suffix.empty() || find_benchmark_set(default_name) ? default_name : suffix.front();
    names[directory] = name;
    if (find_benchmark_set(name)) benchmark_names.insert(name);
  }

  const std::vector<std::string> given_sets = data.sets;
  const std::vector<std::string> sources = data.sources;
  StringInterner intern_set(data.sets);
  StringInterner intern_source(data.sources);
  for (Sample& sample : data.samples) {
    const std::string& name = given_sets[sample.set].empty()
                                  ? names.find(get_directory(sample.path))->second
                                  : given_sets[sample.set];
    // A benchmark set is one source. Otherwise ProGAN's 20 category directories would have the
    // weight of 20 generators.
    const bool is_pooled =
        benchmark_names.contains(name) && sources[sample.source] == get_directory(sample.path);
    sample.source = intern_source(is_pooled ? name : sources[sample.source]);
    sample.set = intern_set(is_summary_name(name) ? "./" + name : name);
  }
}

std::vector<Generators> find_generators(const Dataset& data) {
  std::vector<std::array<std::set<int32_t>, 2>> sources(data.sets.size());
  for (const Sample& sample : data.samples)
    sources[sample.set][sample.generated ? 1 : 0].insert(sample.source);
  std::vector<Generators> generators(data.sets.size());
  size_t generator_count = 0;
  for (size_t set = 0; set < generators.size(); ++set) {
    if (!find_benchmark_set(data.sets[set]))
      generators[set] = group_sources_by_generator(data, sources[set]);
    generator_count += generators[set].size();
  }
  return generator_count > kMaxGeneratorCount ? std::vector<Generators>(data.sets.size())
                                              : generators;
}

}  // namespace patchcraft
