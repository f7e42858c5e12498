#include "patchcraft/detection/detector.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <stdexcept>
#include <utility>

#include "base/files.h"
#include "base/mean.h"
#include "base/text.h"
#include "kernels/threads.h"
#include "patchcraft/detection/scorer.h"

namespace patchcraft {

const char* name_of(Verdict verdict) {
  constexpr const char* kNames[] = {"generated", "real", "inconclusive", "error"};
  return kNames[std::to_underlying(verdict)];
}

const char* name_of(ReasonCode reason_code) {
  constexpr const char* kNames[] = {
      "none",       "unreadable", "non_finite_output", "too_small",      "too_transparent",
      "no_texture", "greyscale",  "inside_band",       "views_disagree", "declared_generated",
  };
  return kNames[std::to_underlying(reason_code)];
}

Detection classify_logits(std::span<const double> logits,
                          const std::optional<Calibration>& calibration) {
  const double mean = compute_mean(logits);
  if (!std::isfinite(mean))
    return {.reason = kOverflowError, .reason_code = ReasonCode::non_finite_output};
  const auto count = static_cast<double>(logits.size());
  double squared_deviation_sum = 0;
  for (const double logit : logits) squared_deviation_sum += (logit - mean) * (logit - mean);

  Detection result{.verdict = Verdict::inconclusive,
                   .logit = mean,
                   .spread = std::sqrt(squared_deviation_sum / count)};
  const auto is_positive = [](double logit) { return logit > 0; };
  if (calibration) {
    result.probability = kernels::sigmoid(calibration->scale * mean + calibration->offset);
    if (mean > calibration->upper_threshold) {
      result.verdict = Verdict::generated;
    } else if (mean < calibration->lower_threshold) {
      result.verdict = Verdict::real;
    } else {
      result.reason = "the score is inside the model's calibrated band";
      result.reason_code = ReasonCode::inside_band;
    }
  } else if (std::ranges::all_of(logits, is_positive)) {
    result.verdict = Verdict::generated;
  } else if (std::ranges::none_of(logits, is_positive)) {
    result.verdict = Verdict::real;
  } else {
    result.reason = "the views disagree";
    result.reason_code = ReasonCode::views_disagree;
  }
  return result;
}

Detection make_detection(const SampledViews& sampled, std::span<const double> logits,
                         const std::optional<Calibration>& calibration) {
  Detection result{.verdict = Verdict::inconclusive};
  if (!logits.empty()) result = classify_logits(logits, calibration);
  if (result.verdict != Verdict::error && !sampled.abstention_reason.empty()) {
    result.verdict = Verdict::inconclusive;
    result.reason = sampled.abstention_reason;
    result.reason_code = sampled.abstention_code;
    result.probability.reset();  // The calibration is not valid after an abstention.
  }
  result.width = sampled.width;
  result.height = sampled.height;
  result.orientation = get_exif_value(sampled.orientation);
  result.region = sampled.region;
  result.view_count = static_cast<int>(logits.size());
  return result;
}

void add_file_metadata(const DecodedImage& decoded, Detection& detection) {
  detection.format = decoded.format;
  detection.declared_source = decoded.declared_source.to_string();
  if (decoded.declared_source.kind == SourceKind::generated &&
      detection.verdict != Verdict::error) {
    detection.verdict = Verdict::generated;
    detection.reason_code = ReasonCode::declared_generated;
    detection.reason = "the file's metadata declare it generated; signatures are not verified";
  }
  if (!detection.reason.empty() && !decoded.note.empty()) detection.reason += "; ";
  detection.reason += decoded.note;
}

// The steps from a file to a verdict: decode, preprocess, score and classify.
class Detector::Pipeline {
 public:
  Pipeline(Model model, const DetectorOptions& options)
      : model_(std::move(model)), scorer_(*model_.network, options.backend), options_(options) {
    if (options.views < 1 || options.views > kMaxViews) {
      throw std::invalid_argument(
          std::format("expected 1 to {} views, got {}", kMaxViews, options.views));
    }
  }

  Detection detect_image(const Image& image) const {
    const kernels::ActiveTaskGuard active_task;
    return score_and_classify(preprocess(image, {}));
  }

  Detection detect_encoded(
      const std::function<DecodedImage(const DecodeLimits&)>& decode,
      const std::function<void(const Image&)>& on_image_decoded = nullptr) const {
    const kernels::ActiveTaskGuard active_task;
    const auto detection = catch_file_error([&] {
      // The decoded image is freed before the network allocates its activations.
      std::optional<MemoryBudget::Reservation> reservation(decoding_budget_);
      DecodedImage decoded =
          decode({options_.max_pixels, &*reservation, kernels::get_thread_budget(),
                  /*reads_declared_source=*/options_.policy == Policy::detection});
      if (decoded.orientation != Orientation{})
        reservation->grow(decoded.image.bytes().size());  // For the oriented copy.
      const SampledViews sampled = preprocess(decoded.image, decoded.orientation);
      if (on_image_decoded) on_image_decoded(decoded.image);
      decoded.image = {};
      reservation.reset();

      Detection result = score_and_classify(sampled);
      add_file_metadata(decoded, result);
      return result;
    });
    return detection
               ? *detection
               : Detection{.reason = detection.error(), .reason_code = ReasonCode::unreadable};
  }

 private:
  SampledViews preprocess(const Image& image, const Orientation& orientation) const {
    return preprocess_image(image, options_.policy, model_, {options_.views, options_.seed},
                            orientation);
  }

  Detection score_and_classify(const SampledViews& sampled) const {
    return make_detection(sampled, scorer_.score_views(sampled.views), model_.calibration);
  }

  Model model_;
  Scorer scorer_;
  DetectorOptions options_;
  mutable MemoryBudget decoding_budget_;
};

Detector::Detector(const DetectorOptions& options) : Detector(load_built_in_model(), options) {}

Detector::Detector(Model model, const DetectorOptions& options)
    : pipeline_(std::make_shared<Pipeline>(std::move(model), options)) {}

Detector Detector::with_model(const std::string& path, const DetectorOptions& options) {
  return Detector(load_model(path), options);
}

Detection Detector::detect_file(const std::string& path,
                                const std::function<void(const Image&)>& on_image_decoded) const {
  return pipeline_->detect_encoded(
      [&](const DecodeLimits& limits) { return read_image(path, limits); }, on_image_decoded);
}

Detection Detector::detect_buffer(std::span<const uint8_t> bytes) const {
  return pipeline_->detect_encoded(
      [&](const DecodeLimits& limits) { return decode_image(bytes, limits); });
}

Detection Detector::detect_buffer(std::string_view bytes) const {
  return detect_buffer(as_bytes(bytes));
}

Detection Detector::detect(const Image& image) const {
  return pipeline_->detect_image(image);
}

}  // namespace patchcraft
