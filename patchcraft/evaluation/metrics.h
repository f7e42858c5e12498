// Binary classification metrics as scikit-learn defines them, with sample weights, and their
// confidence intervals. The positive class is "generated".
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/random.h"

namespace patchcraft {

// For a metric that the data do not define, such as the AUC of one class.
inline constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();

struct LabelledScore {
  double score;  // Higher for "generated".
  bool generated;
  double weight = 1;
  bool is_flagged = false;  // `detect` gives the verdict "generated".
};

// Determines which metrics are defined.
struct ScoreProperties {
  double threshold = 0;       // A score strictly above it counts as "generated".
  bool has_verdicts = false;  // LabelledScore::is_flagged is valid.
  bool is_binary = false;     // The scores have two values, so they do not rank the images.
};

enum Metric : uint8_t {
  kAccuracy,
  kRealAccuracy,
  kFakeAccuracy,
  kAveragePrecision,
  kAuc,
  kTprAt1PercentFpr,  // The highest true positive rate at a false positive rate <= 1 %.
  kTprAt5PercentFpr,
  kFalsePositiveRate,  // The fraction of real images that have is_flagged set.
  kTruePositiveRate,   // The fraction of generated images that have is_flagged set.
  kMetricCount,
};

struct MetricName {
  std::string_view key;  // In CSV and JSON.
  std::string_view heading;
};

inline constexpr std::array<MetricName, kMetricCount> kMetricNames = {{
    {"accuracy", "accuracy"},
    {"real_accuracy", "real"},
    {"fake_accuracy", "fake"},
    {"ap", "AP"},
    {"auc", "AUC"},
    {"tpr_at_1pct_fpr", "TPR@1%"},
    {"tpr_at_5pct_fpr", "TPR@5%"},
    {"accused", "FPR"},
    {"caught", "TPR"},
}};

using Metrics = std::array<double, kMetricCount>;  // Fractions.
using Curve = std::vector<std::pair<double, double>>;

// Sorts the scores once. Each metric is then one pass over prefix sums of the weights, and a
// bootstrap resample only changes the weights.
class RankedScores {
 public:
  RankedScores(std::span<const LabelledScore> scores, const ScoreProperties& properties);

  Metrics compute_metrics() const;

  // Each resample draws from each class as many images as it has, with replacement. The result does
  // not depend on the order of `scores`. Instances with the same real images and the same
  // `real_seed` draw the same resamples of those images.
  std::vector<Metrics> compute_bootstrap_metrics(
      int resample_count, uint64_t seed, std::optional<uint64_t> real_seed = std::nullopt) const;

  // Kish's effective sample size, (Σ weight)² / Σ weight², of the images that each metric is
  // computed from.
  Metrics compute_sample_sizes() const;

  // Both classes must have images.
  Curve compute_roc_curve() const;               // (false positive rate, true positive rate)
  Curve compute_precision_recall_curve() const;  // (recall, precision)

 private:
  // One class, by decreasing score.
  struct ClassWeights {
    std::vector<double> weights;
    int64_t above_threshold_count = 0;
    std::vector<std::pair<int64_t, int64_t>> flagged_ranges = {};  // [begin, end) in `weights`.
  };

  // Element i is the total weight of a class's i highest scores.
  using PrefixSums = std::vector<double>;

  // Recall changes only at a generated image's score. These are the image counts with one such
  // score as the threshold.
  struct ThresholdCounts {
    int32_t generated_at_or_above;
    int32_t real_above;
    int32_t real_at_or_above;
  };

  static PrefixSums compute_prefix_sums(const ClassWeights& images);
  static void resample_prefix_sums(const ClassWeights& images, uint64_t seed,
                                   std::vector<uint8_t>& draw_counts, PrefixSums& sums);
  Metrics compute_metrics_from_sums(const PrefixSums& real, const PrefixSums& generated) const;

  ClassWeights real_;
  ClassWeights generated_;
  std::vector<ThresholdCounts> thresholds_;
  ScoreProperties properties_;
};

// Each metric's mean over the entries that define it.
struct MeanMetrics {
  Metrics sums{};
  Metrics counts{};

  void add(const Metrics& metrics);
  Metrics compute_mean() const;
};

struct Intervals {
  Metrics low;
  Metrics high;
};

// From the 2.5th to the 97.5th percentile of each metric.
Intervals compute_percentile_intervals(std::span<const Metrics> resamples);

// A bootstrap interval is too narrow for few images, and has zero width if every resample agrees.
// This widens it to include the Wilson score interval. For a metric that is not a binomial
// proportion, the Wilson formula is used with zero variance, which is exact at 0 and 1.
// `is_stratified` is true if the metrics are means over sets.
void widen_intervals(Intervals& intervals, const Metrics& metrics, const Metrics& sample_sizes,
                     bool is_stratified);

}  // namespace patchcraft
