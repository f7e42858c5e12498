#include "patchcraft/evaluation/scoring.h"

#include <cmath>
#include <optional>
#include <utility>

#include "base/files.h"
#include "data/image/distortions.h"
#include "data/image/small_images.h"
#include "engine/distributed/sharded_map.h"
#include "kernels/threads.h"
#include "patchcraft/detection/scorer.h"

namespace patchcraft {

// Lists the members for serialization between ranks.
static auto tie_fields(ImageResult& result) {
  auto& [logit, error, reason, has_overflowed, features, is_flagged, is_too_small, is_damaged] =
      result;
  return std::tie(logit, error, reason, has_overflowed, features, is_flagged, is_too_small,
                  is_damaged);
}

namespace {

// The views of one image under one distortion.
struct ImageViews {
  SampledViews sampled;  // The first options.views views give the logit.
  bool has_verdict = false;

  // The views for the verdict if Policy::detection samples other views than Policy::benchmark.
  // Otherwise empty, and the verdict uses `sampled`.
  std::vector<View> verdict_views = {};
};

class FileScorer {
 public:
  FileScorer(const Model& model, const ScoringJob& job)
      : model_(model), job_(job), scorer_(*model.network, job.options.backend) {}

  bool computes_verdicts() const {
    return job_.verdict_view_count > 0 && model_.calibration.has_value();
  }

  std::vector<ImageResult> score_file(const std::string& path) {
    const kernels::ActiveTaskGuard active_task;
    std::vector<ImageResult> results(job_.distortions.size());
    std::vector<ImageViews> views(results.size());
    const auto status = catch_file_error([&] { decode_and_sample(path, views, results); });
    for (size_t i = 0; i < results.size(); ++i) {
      ImageResult& result = results[i];
      if (!status) result.error = status.error();
      result.abstention_reason = views[i].sampled.abstention_reason;
      if (!result.error.empty() || !result.abstention_reason.empty()) continue;
      job_.extracts_features ? compute_features(views[i].sampled.views, result)
                             : compute_logit(views[i], result);
      if (result.has_overflowed) result.error = kOverflowError;
    }
    return results;
  }

 private:
  // The decoded image is freed on return, before the network allocates its activations.
  void decode_and_sample(const std::string& path, std::vector<ImageViews>& views,
                         std::vector<ImageResult>& results) {
    MemoryBudget::Reservation reservation(budget_);
    const DecodeLimits limits{job_.options.max_pixels, &reservation};
    DecodedImage decoded = read_image(path, limits);
    Image& image = decoded.image;
    if (job_.policy == Policy::benchmark && !computes_verdicts())
      image = remove_alpha(std::move(image));  // Once, instead of once per distortion.
    const Orientation& orientation = decoded.orientation;
    if (orientation != Orientation{})
      reservation.grow(image.bytes().size());  // For the oriented copy.
    for (size_t i = 0; i < results.size(); ++i) {
      const DistortionChain& chain = job_.distortions[i];
      const auto status = catch_file_error([&] {
        views[i] =
            chain.is_identity() ? sample_views(image, orientation)
            : image.has_alpha()
                ? sample_views(chain.apply(remove_alpha(copy_image(image)), limits), orientation)
                : sample_views(chain.apply(image, limits), orientation);
      });
      results[i].error = status.error_or("");
      results[i].is_too_small = is_too_small(image.width(), image.height());
      results[i].is_damaged = decoded.is_damaged;
    }
  }

  ImageViews sample_views(const Image& image, const Orientation& orientation) const {
    const auto preprocess = [&](Policy policy, int view_count) {
      return preprocess_image(image, policy, model_, {view_count, job_.options.seed}, orientation);
    };
    std::vector<View> verdict_views;
    if (job_.policy == Policy::benchmark && computes_verdicts()) {
      SampledViews sampled = preprocess(Policy::detection, job_.verdict_view_count);
      if (sampled.abstention_reason.empty()) {
        if (do_policies_agree(image, sampled, model_.config())) return {std::move(sampled), true};
        verdict_views = std::move(sampled.views);
      }
    }
    return {preprocess(job_.policy, job_.options.views), !verdict_views.empty(),
            std::move(verdict_views)};
  }

  void compute_logit(const ImageViews& views, ImageResult& result) const {
    std::vector<double> logits = scorer_.score_views(views.sampled.views);
    const Detection detection =
        classify_logits(std::span(logits).first(job_.options.views), std::nullopt);
    result.logit = detection.logit.value_or(kUndefined);
    result.has_overflowed = detection.verdict == Verdict::error;
    if (!views.has_verdict) return;
    if (!views.verdict_views.empty()) logits = scorer_.score_views(views.verdict_views);
    result.is_flagged = classify_logits(logits, model_.calibration).verdict == Verdict::generated;
  }

  void compute_features(const std::vector<View>& views, ImageResult& result) const {
    result.features.resize(model_.network->get_feature_count());
    for (const View& view : views) {
      const std::vector<double> features =
          model_.network->compute_mean_features({job_.options.backend.kernels}, view);
      for (size_t i = 0; i < features.size(); ++i) {
        result.features[i] += features[i] / static_cast<double>(views.size());
        result.has_overflowed |= !std::isfinite(features[i]);
      }
    }
  }

  const Model& model_;
  const ScoringJob& job_;
  Scorer scorer_;
  MemoryBudget budget_;
};

}  // namespace

Scores score_dataset(const Model& model, const Dataset& dataset, const ScoringJob& job,
                     const ScoringListener& listener) {
  Scores scores{model.compute_hash(), dataset};
  distributed::check_equal_on_all_ranks("model", scores.detector);
  FileScorer scorer(model, job);
  scores.properties.has_verdicts = scorer.computes_verdicts();
  for (const DistortionChain& chain : job.distortions) scores.distortions.push_back({chain.name()});

  int64_t started_count = 0;
  int64_t finished_count = 0;
  const auto get_next_path = [&]() -> std::optional<std::string> {
    const bool is_stopping = job.stop_requested != nullptr && *job.stop_requested;
    if (started_count == dataset.size() || is_stopping) return std::nullopt;
    return dataset.get_path(started_count++);
  };
  const auto record_results = [&](const std::vector<ImageResult>& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      scores.distortions[i].scores.push_back(
          {finished_count, results[i].logit, results[i].is_flagged});
    }
    listener(finished_count++, results);
  };
  distributed::sharded_map(
      job.thread_count, get_next_path,
      [&](const std::string& path) { return scorer.score_file(path); }, record_results);
  return scores;
}

}  // namespace patchcraft
