// One detector's scores for a labelled data set.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset/dataset.h"
#include "patchcraft/evaluation/metrics.h"

namespace patchcraft {

struct ImageScore {
  int64_t sample_index;
  double value;             // kUndefined if the file was skipped.
  bool is_flagged = false;  // As in LabelledScore.
};

struct DistortionScores {
  std::string distortion;
  std::vector<ImageScore> scores = {};
};

struct Scores {
  std::string detector;
  Dataset data;
  std::vector<DistortionScores> distortions = {};
  ScoreProperties properties = {};
  std::string unit = "logit";  // Or "probability".
};

// A subset of the images under one distortion.
struct ScoreGroup {
  std::vector<LabelledScore> scores = {};  // Without the skipped images.
  int64_t real_count = 0;
  int64_t generated_count = 0;
  int64_t skipped_count = 0;

  void add(const Sample& sample, const ImageScore& score, double weight = 1) {
    const bool is_skipped = std::isnan(score.value);
    ++(is_skipped ? skipped_count : sample.generated ? generated_count : real_count);
    if (!is_skipped) scores.push_back({score.value, sample.generated, weight, score.is_flagged});
  }
};

template <typename Predicate>
ScoreGroup select_scores(const Dataset& data, const DistortionScores& distortion,
                         const Predicate& is_selected) {
  ScoreGroup group;
  for (const ImageScore& score : distortion.scores) {
    const Sample& sample = data.samples[score.sample_index];
    if (is_selected(sample)) group.add(sample, score);
  }
  return group;
}

// Indexed like data.sets.
std::vector<ScoreGroup> group_scores_by_set(const Dataset& data,
                                            const DistortionScores& distortion);

// Returns the negatives for the ranking metrics of a set that has no real images: the images of the
// real-only sets or, if there is no such set, all real images. Empty if more than
// kMaxGeneratorCount sets have only generated images.
ScoreGroup select_shared_real_scores(const Dataset& data, const DistortionScores& distortion,
                                     const std::vector<ScoreGroup>& sets);

// Returns all scores, without duplicate images. Each class has weight 0.5, divided equally among
// its sources.
ScoreGroup weight_scores_by_source(const Dataset& data, const DistortionScores& distortion);

}  // namespace patchcraft
