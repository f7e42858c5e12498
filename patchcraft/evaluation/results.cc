#include "patchcraft/evaluation/results.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <set>
#include <tuple>

#include "base/text.h"
#include "patchcraft/evaluation/benchmark.h"
#include "patchcraft/evaluation/test_sets.h"

namespace patchcraft {
namespace {

// A row, with the intermediate results that MeanRow needs.
struct ResampledRow : ResultRow {
  std::vector<Metrics> resamples = {};
  Metrics sample_sizes = {};
};

// Accumulates the mean over sets. Its resample r is the mean of each set's resample r.
class MeanRow {
 public:
  MeanRow(const char* name, int resample_count) : row_{name, true}, resamples_(resample_count) {}

  void add(const ResampledRow& set) {
    row_.real_count += set.real_count;
    row_.generated_count += set.generated_count;
    row_.skipped_count += set.skipped_count;
    metrics_.add(set.metrics);
    for (size_t i = 0; i < resamples_.size(); ++i) resamples_[i].add(set.resamples[i]);
    for (int metric = 0; metric < kMetricCount; ++metric) {
      if (!std::isnan(set.metrics[metric]))
        inverse_size_sums_[metric] += 1 / set.sample_sizes[metric];
    }
  }

  ResultRow build_row() {
    std::vector<Metrics> means;
    for (const MeanMetrics& mean : resamples_) means.push_back(mean.compute_mean());
    row_.metrics = metrics_.compute_mean();
    row_.intervals = compute_percentile_intervals(means);
    // The mean of k sets of n_i images has the effective sample size k² / Σ(1 / n_i).
    const Metrics& set_counts = metrics_.counts;
    Metrics sample_sizes;
    for (int metric = 0; metric < kMetricCount; ++metric)
      sample_sizes[metric] = set_counts[metric] * set_counts[metric] / inverse_size_sums_[metric];
    widen_intervals(row_.intervals, row_.metrics, sample_sizes,
                    /*is_stratified=*/std::ranges::max(set_counts) > 1);
    return row_;
  }

 private:
  ResultRow row_;
  MeanMetrics metrics_;
  std::vector<MeanMetrics> resamples_;
  Metrics inverse_size_sums_{};
};

// Computes the table of one distortion.
struct TableBuilder {
  const Dataset& data;
  const DistortionScores& distortion;
  ScoreProperties properties;
  int resample_count;
  uint64_t seed;
  std::vector<ScoreGroup> sets = group_scores_by_set(data, distortion);
  ScoreGroup shared_real = select_shared_real_scores(data, distortion, sets);

  void add_rows(const std::vector<Generators>& generators, ResultTable& table) const {
    std::set<std::tuple<int, std::string, size_t>> order;  // (index in the paper, name, set index)
    bool has_complete_benchmark_set = false;
    for (size_t set = 0; set < sets.size(); ++set) {
      if (sets[set].scores.empty() && sets[set].skipped_count == 0) continue;
      const std::optional<int> paper_index = find_benchmark_set(data.sets[set]);
      order.emplace(paper_index.value_or(kBenchmarkSets.size()), data.sets[set], set);
      has_complete_benchmark_set |=
          paper_index && sets[set].real_count > 0 && sets[set].generated_count > 0;
    }

    MeanRow mean("mean", resample_count);
    MeanRow mean16("mean16", resample_count);
    int mean16_count = 0;
    for (const auto& [paper_index, name, set] : order) {
      const ResampledRow row = compute_row(name, sets[set], shared_real);
      table.rows.push_back(row);
      // The accuracy on one class is not comparable with that of the benchmark's other sets.
      const bool is_incomplete =
          paper_index < std::ssize(kBenchmarkSets) && !row.has_both_classes();
      if (!is_incomplete || !has_complete_benchmark_set) mean.add(row);
      if (is_incomplete || paper_index != mean16_count || paper_index >= kMean16SetCount) continue;
      mean16.add(row);
      ++mean16_count;
    }
    for (const auto& [paper_index, name, set] : order)
      add_generator_rows(set, generators[set], /*has_multiple_sets=*/order.size() > 1, table);
    table.rows.push_back(compute_row("all", weight_scores_by_source(data, distortion), {}));
    table.rows.back().is_summary = true;
    if (mean16_count == kMean16SetCount) table.rows.push_back(mean16.build_row());
    table.rows.push_back(mean.build_row());
  }

  // A `group` of only generated images is combined with `real` for the ranking metrics, such as AP
  // and AUC. The resamples are seeded by `name`, so they do not depend on which other rows there
  // are.
  ResampledRow compute_row(const std::string& name, ScoreGroup group,
                           const ScoreGroup& real) const {
    ResampledRow row{{name, false, group.real_count, group.generated_count, group.skipped_count}};
    const bool uses_shared_real =
        group.real_count == 0 && group.generated_count > 0 && real.real_count > 0;
    if (uses_shared_real) group.scores.append_range(real.scores);
    const RankedScores ranking(group.scores, properties);
    row.uses_shared_real_images = uses_shared_real;
    row.metrics = ranking.compute_metrics();
    row.resamples =
        ranking.compute_bootstrap_metrics(resample_count, XXH64(name.data(), name.size(), seed),
                                          uses_shared_real ? std::optional(seed) : std::nullopt);
    row.sample_sizes = ranking.compute_sample_sizes();
    if (uses_shared_real) {
      // The shared real images count only in the ranking metrics.
      const auto exclude_real_images = [](Metrics& metrics) {
        metrics[kAccuracy] = metrics[kFakeAccuracy];
        metrics[kRealAccuracy] = metrics[kFalsePositiveRate] = kUndefined;
      };
      exclude_real_images(row.metrics);
      exclude_real_images(row.sample_sizes);
      std::ranges::for_each(row.resamples, exclude_real_images);
    }
    row.intervals = compute_percentile_intervals(row.resamples);
    widen_intervals(row.intervals, row.metrics, row.sample_sizes, /*is_stratified=*/false);
    return row;
  }

  void add_generator_rows(int32_t set, const Generators& generators, bool has_multiple_sets,
                          ResultTable& table) const {
    if (generators.empty()) return;
    const ScoreGroup real = select_scores(data, distortion, [&](const Sample& sample) {
      return sample.set == set && !sample.generated;
    });
    for (const auto& [name, sources] : generators) {
      const ScoreGroup group = select_scores(data, distortion, [&](const Sample& sample) {
        return sample.set == set && sample.generated && sources.contains(sample.source);
      });
      const bool needs_prefix =
          has_multiple_sets || table.find_row(name) != nullptr || is_summary_name(name);
      table.rows.push_back(compute_row(needs_prefix ? data.sets[set] + "/" + name : name, group,
                                       real.real_count > 0 ? real : shared_real));
      table.rows.back().is_summary = true;
    }
  }
};

}  // namespace

const ResultRow* ResultTable::find_row(const std::string& set) const {
  const auto row = std::ranges::find(rows, set, &ResultRow::set);
  return row == rows.end() ? nullptr : &*row;
}

std::vector<ResultTable> build_result_tables(const Scores& scores, int resample_count,
                                             uint64_t seed) {
  const std::vector<Generators> generators = find_generators(scores.data);
  std::vector<ResultTable> tables;
  for (const DistortionScores& distortion : scores.distortions) {
    ResultTable& table = tables.emplace_back(scores.detector, distortion.distortion);
    if (!scores.properties.has_verdicts) table.metric_count = kFalsePositiveRate;
    const TableBuilder builder{scores.data, distortion, scores.properties, resample_count, seed};
    builder.add_rows(generators, table);
  }
  return tables;
}

std::vector<std::string> describe_benchmark_gaps(const std::vector<ResultTable>& tables) {
  std::vector<std::string> notes;
  for (const ResultTable& table : tables) {
    std::set<int> present_sets;
    std::vector<std::string> gaps;
    for (const ResultRow& row : table.rows) {
      const std::optional<int> set = row.is_summary ? std::nullopt : find_benchmark_set(row.set);
      if (!set) continue;
      present_sets.insert(*set);
      if (!row.has_both_classes()) {
        gaps.push_back(std::format("{} has no {} images", escape_for_terminal(row.set),
                                   get_class_name(row.generated_count == 0)));
      }
    }
    std::vector<std::string_view> absent_sets;
    for (int set = 0; set < std::ssize(kBenchmarkSets); ++set) {
      if (!present_sets.contains(set)) absent_sets.push_back(kBenchmarkSets[set]);
    }
    if (!absent_sets.empty()) gaps.push_back("it lacks " + join(absent_sets, ", "));
    if (present_sets.size() < 2 || gaps.empty()) continue;
    std::string note = std::format(
        "{}: the benchmark is incomplete, so mean is not comparable with the paper's: {}",
        escape_for_terminal(table.detector), join(gaps, "; "));
    if (!std::ranges::contains(notes, note)) notes.push_back(std::move(note));
  }
  return notes;
}

}  // namespace patchcraft
