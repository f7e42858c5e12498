#include "patchcraft/training/run_data.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <format>
#include <ranges>
#include <stdexcept>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "engine/distributed/process_group.h"
#include "patchcraft/training/run_directory.h"
#include "patchcraft/training/training_split.h"

namespace patchcraft {

static auto tie_fields(SplitFile& file) {
  return std::tie(file.name, file.text);
}

namespace {

namespace fs = std::filesystem;

SplitRequest make_split_request(const TrainingJob& job, const Checkpoint& state) {
  return {.data = job.data_path,
          .validation = job.validation_path,
          .holdout_fraction = state.recipe->settings.holdout_fraction,
          .seed = state.recipe->settings.seed,
          .dataset_options = job.dataset_options,
          .uses_v1_rules = state.rules_version == RulesVersion::v1};
}

ImageScanner make_scanner(const TrainingJob& job, const TrainingListener& listener) {
  return {job.thread_count, job.max_pixels, /*is_collective=*/true, listener.on_progress};
}

std::string get_checkpoint_path(const TrainingJob& job) {
  return fs::path(job.output_directory) / RunDirectory::kCheckpoint;
}

std::vector<SplitFile> broadcast_split_files(const Model& model, const std::string& model_path) {
  return distributed::broadcast(distributed::is_root_rank()
                                    ? read_split_files(model.provenance, model_path)
                                    : std::vector<SplitFile>());
}

// The splits that the run's initial weights were trained with. Weights without split files may come
// from a version 1 run on the same images, so that run's holdout is recomputed and added to the
// history.
SplitHistory load_initial_history(std::span<const SplitFile> files, const Model& model,
                                  SplitRequest request, const ImageScanner& scanner) {
  SplitHistory history(files);
  if (!files.empty() || !request.validation.empty() ||
      !model.provenance.starts_with("fine-tuned from"))
    return history;
  request.uses_v1_rules = true;
  // If the data set cannot be split under RulesVersion::v1, no version 1 run was trained on it.
  if (auto data = catch_file_error([&] { return split_for_training(request, scanner); })) {
    scanner.compute_digests(data->validation, history);
    std::vector<SplitRow> rows;
    append_rows(data->validation, Split::validation, rows);
    history.add_rows(rows);
  }
  return history;
}

// The differences between a split file and the files on disk.
struct SplitDifferences {
  std::vector<std::string> missing_paths;
  std::vector<std::string> changed_paths;
  std::vector<std::string> new_paths;

  void throw_if_any() const {
    std::vector<std::string> lines;
    for (const auto& [kind, paths] :
         {std::pair{"missing", &missing_paths}, {"changed", &changed_paths}, {"new", &new_paths}}) {
      constexpr size_t kMaxPathCount = 5;
      if (paths->empty()) continue;
      lines.push_back(std::format("\n  {} {}: {}{}", paths->size(), kind,
                                  join(*paths | std::views::take(kMaxPathCount), ", "),
                                  paths->size() > kMaxPathCount ? ", ..." : ""));
    }
    if (lines.empty()) return;
    throw std::runtime_error(
        "these are not the images that the run started with; restore them, or start a new run "
        "with --init" +
        join(lines, ""));
  }
};

// The samples of `found` that match the rows of `split`, in the order of the rows.
Dataset restore_subset(const Dataset& found, std::span<const SplitRow> rows, Split split,
                       const std::set<int64_t>& unreadable_indices, SplitDifferences& differences) {
  std::unordered_map<std::string, const Sample*> samples_by_path;
  std::array<std::unordered_map<uint64_t, const Sample*>, 2> samples_by_content;  // For each label.
  for (const Sample& sample : found.samples) {
    samples_by_path.emplace(escape_for_terminal(sample.path), &sample);
    if (sample.digest.content_hash != 0)
      samples_by_content[sample.generated ? 1 : 0].emplace(sample.digest.content_hash, &sample);
  }
  Dataset subset{found.root};
  for (const SplitRow& row : rows) {
    if (row.split != split) continue;
    const uint64_t content_hash = row.digest.content_hash;
    const auto path_match = samples_by_path.find(row.path);
    const auto& class_samples_by_content = samples_by_content[row.generated ? 1 : 0];
    std::string path = row.path;
    if (path_match != samples_by_path.end() &&
        path_match->second->digest.content_hash == content_hash &&
        path_match->second->generated == row.generated) {
      path = path_match->second->path;
    } else if (class_samples_by_content.contains(content_hash)) {
      path = class_samples_by_content.at(content_hash)->path;
    } else if (path_match != samples_by_path.end()) {
      differences.changed_paths.push_back(fs::path(found.root) / path);
    } else if (content_hash != 0 && !unreadable_indices.contains(subset.size())) {
      differences.missing_paths.push_back(fs::path(found.root) / path);
    }
    subset.samples.push_back({std::move(path), row.generated, split, row.source});
    subset.sources.resize(std::max<size_t>(subset.sources.size(), row.source + 1));
  }
  return subset;
}

void restore_split(TrainingData& data, std::span<const SplitRow> rows, const SplitHistory& history,
                   const DataRecord& record) {
  SplitDifferences differences;
  std::unordered_set<std::string_view> recorded_paths;
  for (const SplitRow& row : rows) recorded_paths.insert(row.path);
  for (const Dataset* subset : {&data.train, &data.validation}) {
    for (int64_t index = 0; index < subset->size(); ++index) {
      const Sample& sample = subset->samples[index];
      if (history.get_split(sample) == Split::unmarked &&
          !recorded_paths.contains(escape_for_terminal(sample.path)))
        differences.new_paths.push_back(escape_for_terminal(subset->get_path(index)));
    }
  }
  data.validation =
      restore_subset(data.validation.size() > 0 ? data.validation : data.train, rows,
                     Split::validation, record.unreadable_validation_indices, differences);
  data.train =
      restore_subset(data.train, rows, Split::train, record.unreadable_train_indices, differences);
  differences.throw_if_any();
}

// A version 1 checkpoint has only a hash of all the paths.
TrainingData recompute_v1_split(const SplitRequest& request, const ImageScanner& scanner,
                                const DataRecord& record) {
  TrainingData data = split_for_training(request, scanner);
  if (data.train.compute_fingerprint() != record.train_fingerprint ||
      data.validation.compute_fingerprint() != record.validation_fingerprint) {
    throw std::runtime_error(
        "these are not the images that the run started with: a file was added, removed or renamed, "
        "or --data or --val differs; restore them, or start a new run with --init");
  }
  return data;
}

}  // namespace

TrainingData prepare_new_data(const TrainingJob& job, const TrainingListener& listener,
                              Checkpoint& state) {
  std::vector<SplitFile> files = broadcast_split_files(state.model, job.initial_model_path);
  SplitRequest request = make_split_request(job, state);
  request.is_holdout_explicit = job.overrides.contains("holdout");
  const ImageScanner scanner = make_scanner(job, listener);
  TrainingData data = split_for_training(
      request, scanner, load_initial_history(files, state.model, request, scanner));
  files.push_back(record_split(data));
  if (distributed::is_root_rank()) write_split_files(files, get_checkpoint_path(job));
  state.model.provenance += std::format(" on {} images ({})", data.train.size(), files.back().name);
  return data;
}

TrainingData prepare_resumed_data(const TrainingJob& job, const TrainingListener& listener,
                                  const Checkpoint& state) {
  const SplitRequest request = make_split_request(job, state);
  const ImageScanner scanner = make_scanner(job, listener);
  if (request.uses_v1_rules) return recompute_v1_split(request, scanner, state.data);

  std::vector<SplitFile> files = broadcast_split_files(state.model, get_checkpoint_path(job));
  if (files.empty()) throw std::runtime_error("the checkpoint names no split file");
  const SplitFile run_file = std::move(files.back());
  files.pop_back();
  if (run_file.text.empty()) {  // Missing file: equal images reproduce the split and its name.
    TrainingData data = split_for_training(
        request, scanner, load_initial_history(files, state.model, request, scanner));
    files = {record_split(data)};
    if (files.front().name != run_file.name) {
      throw std::runtime_error(std::format(
          "these are not the images that the run started with; {} would name the differences, but "
          "is missing from {}",
          run_file.name, escape_for_terminal(job.output_directory)));
    }
    if (distributed::is_root_rank()) write_split_files(files, get_checkpoint_path(job));
    return data;
  }
  const std::vector<SplitRow> rows = parse_split_file(run_file);
  SplitHistory history;
  history.add_rows(rows);
  TrainingData data = find_marked_splits(request);
  for (Dataset* subset : {&data.train, &data.validation}) scanner.compute_digests(*subset, history);
  restore_split(data, rows, history, state.data);
  describe_split(data, request);
  return data;
}

}  // namespace patchcraft
