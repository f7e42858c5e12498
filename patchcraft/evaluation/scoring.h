// Scores a data set under several distortions, decoding each file once.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "data/image/distortion_chain.h"
#include "patchcraft/detection/detector.h"
#include "patchcraft/evaluation/scores.h"

namespace patchcraft {

struct ScoringJob {
  std::vector<DistortionChain> distortions;
  DetectorOptions options = {};
  Policy policy = Policy::benchmark;
  int thread_count = 1;
  const std::atomic<bool>* stop_requested = nullptr;  // Checked before each image.
  bool extracts_features = false;                     // Instead of logits; always on the CPU.

  // If positive, and the model is calibrated, the benchmark policy also computes the verdict that
  // `detect` gives with this many views. It must be at least options.views.
  int verdict_view_count = 0;
};

// The result for one image under one distortion.
struct ImageResult {
  double logit = kUndefined;           // The mean over the views.
  std::string error = {};              // Why the image could not be scored.
  std::string abstention_reason = {};  // Why the detection policy gave the image no logit.
  bool has_overflowed = false;         // The cause of `error` is a non-finite model output.
  std::vector<double> features = {};   // The mean over the views, with extracts_features.
  bool is_flagged = false;             // The verdict is "generated"; see verdict_view_count.
  bool is_too_small = false;           // Under kMinImageSize before the distortion.
  bool is_damaged = false;             // The file is corrupt but decodable.
};

// Receives one result per distortion. Calls are sequential and in the order of the data set.
using ScoringListener =
    std::function<void(int64_t sample_index, const std::vector<ImageResult>& results)>;

// A collective operation: all ranks call it and share the images. Only rank 0 reads `dataset`,
// receives the scores and calls `listener`.
Scores score_dataset(const Model& model, const Dataset& dataset, const ScoringJob& job,
                     const ScoringListener& listener);

}  // namespace patchcraft
