#include "patchcraft/evaluation/metrics.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "kernels/threads.h"

namespace patchcraft {
namespace {

using SortedScores = std::vector<LabelledScore>;  // The highest score first.

SortedScores sort_class_scores(std::span<const LabelledScore> scores, bool generated) {
  SortedScores images;
  for (const LabelledScore& image : scores) {
    if (image.generated == generated) images.push_back(image);
  }
  std::ranges::sort(images, [](const LabelledScore& a, const LabelledScore& b) {
    if (a.score != b.score) return a.score > b.score;
    return std::pair(a.weight, a.is_flagged) > std::pair(b.weight, b.is_flagged);
  });
  return images;
}

double divide_or_nan(double numerator, double denominator) {
  return denominator > 0 ? numerator / denominator : kUndefined;
}

// With linear interpolation, as in NumPy.
double compute_quantile(const std::vector<double>& sorted, double level) {
  if (sorted.empty()) return kUndefined;
  const double position = level * static_cast<double>(sorted.size() - 1);
  const double lower_index = std::floor(position);
  return std::lerp(sorted[lower_index], sorted[std::ceil(position)], position - lower_index);
}

}  // namespace

RankedScores::RankedScores(std::span<const LabelledScore> scores, const ScoreProperties& properties)
    : properties_(properties) {
  const auto make_class_weights = [&](const SortedScores& images) {
    ClassWeights result;
    for (int64_t i = 0; i < std::ssize(images); ++i) {
      result.weights.push_back(images[i].weight);
      if (images[i].score > properties.threshold) ++result.above_threshold_count;
      if (!images[i].is_flagged) continue;
      if (i == 0 || !images[i - 1].is_flagged) result.flagged_ranges.emplace_back(i, i);
      ++result.flagged_ranges.back().second;
    }
    return result;
  };
  const SortedScores real = sort_class_scores(scores, false);
  const SortedScores generated = sort_class_scores(scores, true);
  real_ = make_class_weights(real);
  generated_ = make_class_weights(generated);

  for (ThresholdCounts counts{}; counts.generated_at_or_above < std::ssize(generated);
       thresholds_.push_back(counts)) {
    const double score = generated[counts.generated_at_or_above].score;
    const auto advance = [&](const SortedScores& images, int32_t& count, auto precedes) {
      while (count < std::ssize(images) && precedes(images[count].score, score)) ++count;
    };
    advance(generated, counts.generated_at_or_above, std::greater_equal());
    advance(real, counts.real_above, std::greater());
    advance(real, counts.real_at_or_above, std::greater_equal());
  }
}

RankedScores::PrefixSums RankedScores::compute_prefix_sums(const ClassWeights& images) {
  PrefixSums sums(images.weights.size() + 1);
  std::partial_sum(images.weights.begin(), images.weights.end(), sums.begin() + 1);
  return sums;
}

Metrics RankedScores::compute_metrics_from_sums(const PrefixSums& real,
                                                const PrefixSums& generated) const {
  const double real_weight = real.back();
  const double generated_weight = generated.back();
  const double true_negative_weight = real_weight - real[real_.above_threshold_count];
  const double true_positive_weight = generated[generated_.above_threshold_count];
  Metrics metrics;
  metrics.fill(kUndefined);
  metrics[kAccuracy] =
      divide_or_nan(true_negative_weight + true_positive_weight, real_weight + generated_weight);
  metrics[kRealAccuracy] = divide_or_nan(true_negative_weight, real_weight);
  metrics[kFakeAccuracy] = divide_or_nan(true_positive_weight, generated_weight);
  if (properties_.has_verdicts) {
    const auto sum_flagged = [](const ClassWeights& images, const PrefixSums& sums) {
      double sum = 0;
      for (const auto& [begin, end] : images.flagged_ranges) sum += sums[end] - sums[begin];
      return sum;
    };
    metrics[kFalsePositiveRate] = divide_or_nan(sum_flagged(real_, real), real_weight);
    metrics[kTruePositiveRate] =
        divide_or_nan(sum_flagged(generated_, generated), generated_weight);
  }
  if (real_weight == 0 || generated_weight == 0 || properties_.is_binary) return metrics;

  // AP = Σ Δrecall × precision. AUC = the fraction of correctly ordered pairs; a tie counts 0.5.
  double precision_sum = 0;
  double twice_misordered_pairs = 0;
  double true_positives = 0;
  for (const ThresholdCounts& counts : thresholds_) {
    const double increment = generated[counts.generated_at_or_above] - true_positives;
    true_positives = generated[counts.generated_at_or_above];
    const double false_positives = real[counts.real_at_or_above];
    if (true_positives > 0)
      precision_sum += increment * (true_positives / (true_positives + false_positives));
    twice_misordered_pairs += increment * (real[counts.real_above] + false_positives);
  }
  metrics[kAveragePrecision] = precision_sum / generated_weight;
  metrics[kAuc] = std::max(1 - twice_misordered_pairs / (2 * real_weight * generated_weight), 0.0);

  const auto compute_tpr = [&](double max_fpr) -> double {
    // The tolerance accepts a rate equal to `max_fpr`, such as 5 / 100, despite rounding errors.
    const auto end = std::ranges::partition_point(thresholds_, [&](const ThresholdCounts& counts) {
      return real[counts.real_at_or_above] <= (max_fpr + 1e-12) * real_weight;
    });
    if (end == thresholds_.begin()) return 0;
    return generated[end[-1].generated_at_or_above] / generated_weight;
  };
  metrics[kTprAt1PercentFpr] = compute_tpr(0.01);
  metrics[kTprAt5PercentFpr] = compute_tpr(0.05);
  return metrics;
}

Metrics RankedScores::compute_metrics() const {
  return compute_metrics_from_sums(compute_prefix_sums(real_), compute_prefix_sums(generated_));
}

// `draw_counts` is uint8_t so that it fits in the CPU cache. The probability of drawing one image
// 256 times is negligible.
void RankedScores::resample_prefix_sums(const ClassWeights& images, uint64_t seed,
                                        std::vector<uint8_t>& draw_counts, PrefixSums& sums) {
  const int64_t count = std::ssize(images.weights);
  draw_counts.assign(count, 0);
  sums.resize(count + 1);
  Random random(seed);  // A local variable, so the uint8_t writes below cannot alias it.
  uint8_t* const draw_count_data = draw_counts.data();
  for (int64_t i = 0; i < count; ++i) ++draw_count_data[random.sample_uniform_int(count)];
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sums[i + 1] = sum += draw_count_data[i] * images.weights[i];
}

std::vector<Metrics> RankedScores::compute_bootstrap_metrics(
    int resample_count, uint64_t seed, std::optional<uint64_t> real_seed) const {
  std::vector<Metrics> resamples(resample_count);
  kernels::parallel_ranges(resample_count, [&](int64_t begin, int64_t end) {
    std::vector<uint8_t> draw_counts;
    PrefixSums real;
    PrefixSums generated;
    for (int64_t i = begin; i < end; ++i) {
      Random random(seed, i);
      uint64_t class_seed = random.generate_u64();
      if (real_seed) class_seed = Random(*real_seed, i).generate_u64();
      resample_prefix_sums(real_, class_seed, draw_counts, real);
      resample_prefix_sums(generated_, random.generate_u64(), draw_counts, generated);
      resamples[i] = compute_metrics_from_sums(real, generated);
    }
  });
  return resamples;
}

Metrics RankedScores::compute_sample_sizes() const {
  const auto compute_size = [](std::initializer_list<const ClassWeights*> classes) {
    double sum = 0;
    double square_sum = 0;
    for (const ClassWeights* images : classes) {
      for (const double weight : images->weights) {
        sum += weight;
        square_sum += weight * weight;
      }
    }
    return divide_or_nan(sum * sum, square_sum);
  };
  const double real_size = compute_size({&real_});
  const double generated_size = compute_size({&generated_});
  Metrics sizes;
  sizes.fill(generated_size);
  sizes[kAccuracy] = compute_size({&real_, &generated_});
  sizes[kRealAccuracy] = sizes[kFalsePositiveRate] = real_size;
  sizes[kAveragePrecision] = sizes[kAuc] = std::min(real_size, generated_size);
  return sizes;
}

Curve RankedScores::compute_roc_curve() const {
  const PrefixSums real = compute_prefix_sums(real_);
  const PrefixSums generated = compute_prefix_sums(generated_);
  Curve curve = {{0, 0}};
  for (const ThresholdCounts& counts : thresholds_) {
    curve.emplace_back(real[counts.real_above] / real.back(), curve.back().second);
    curve.emplace_back(real[counts.real_at_or_above] / real.back(),
                       generated[counts.generated_at_or_above] / generated.back());
  }
  curve.emplace_back(1, 1);
  return curve;
}

Curve RankedScores::compute_precision_recall_curve() const {
  const PrefixSums real = compute_prefix_sums(real_);
  const PrefixSums generated = compute_prefix_sums(generated_);
  Curve curve;  // A step function, so that its area is the AP.
  for (const ThresholdCounts& counts : thresholds_) {
    const double true_positives = generated[counts.generated_at_or_above];
    const double precision = true_positives / (true_positives + real[counts.real_at_or_above]);
    curve.emplace_back(curve.empty() ? 0 : curve.back().first, precision);
    curve.emplace_back(true_positives / generated.back(), precision);
  }
  return curve;
}

void MeanMetrics::add(const Metrics& metrics) {
  for (int metric = 0; metric < kMetricCount; ++metric) {
    if (std::isnan(metrics[metric])) continue;
    sums[metric] += metrics[metric];
    ++counts[metric];
  }
}

Metrics MeanMetrics::compute_mean() const {
  Metrics mean;
  std::transform(sums.begin(), sums.end(), counts.begin(), mean.begin(), divide_or_nan);
  return mean;
}

Intervals compute_percentile_intervals(std::span<const Metrics> resamples) {
  Intervals intervals;
  for (int metric = 0; metric < kMetricCount; ++metric) {
    std::vector<double> values;
    for (const Metrics& metrics : resamples) {
      if (!std::isnan(metrics[metric])) values.push_back(metrics[metric]);
    }
    std::ranges::sort(values);
    intervals.low[metric] = compute_quantile(values, 0.025);
    intervals.high[metric] = compute_quantile(values, 0.975);
  }
  return intervals;
}

void widen_intervals(Intervals& intervals, const Metrics& metrics, const Metrics& sample_sizes,
                     bool is_stratified) {
  constexpr double kZ = 1.959963984540054;  // The normal distribution's 97.5th percentile.
  const bool has_both_classes = !std::isnan(metrics[kRealAccuracy] + metrics[kFakeAccuracy]);
  for (int metric = 0; metric < kMetricCount; ++metric) {
    if (std::isnan(intervals.low[metric])) continue;
    const bool is_binomial = !is_stratified && metric != kAveragePrecision && metric != kAuc &&
                             (metric != kAccuracy || !has_both_classes);
    const double value = metrics[metric];
    const double size = sample_sizes[metric];
    const double variance = is_binomial ? size * value * (1 - value) : 0;
    const double center = (size * value + kZ * kZ / 2) / (size + kZ * kZ);
    const double radius = kZ * std::sqrt(std::max(variance, 0.0) + kZ * kZ / 4) / (size + kZ * kZ);
    // At 0 and 1 the bound is the value itself, apart from rounding.
    intervals.low[metric] = std::min(intervals.low[metric], value > 0 ? center - radius : 0);
    intervals.high[metric] = std::max(intervals.high[metric], value < 1 ? center + radius : 1);
  }
}

}  // namespace patchcraft
