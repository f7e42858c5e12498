#include "patchcraft/evaluation/scores.h"

#include "patchcraft/evaluation/test_sets.h"

namespace patchcraft {

std::vector<ScoreGroup> group_scores_by_set(const Dataset& data,
                                            const DistortionScores& distortion) {
  std::vector<ScoreGroup> sets(data.sets.size());
  for (const ImageScore& score : distortion.scores) {
    const Sample& sample = data.samples[score.sample_index];
    sets[sample.set].add(sample, score);
  }
  return sets;
}

ScoreGroup select_shared_real_scores(const Dataset& data, const DistortionScores& distortion,
                                     const std::vector<ScoreGroup>& sets) {
  size_t generated_set_count = 0;
  bool has_real_set = false;
  for (const ScoreGroup& set : sets) {
    if (set.generated_count > 0 && set.real_count == 0) ++generated_set_count;
    has_real_set |= set.real_count > 0 && set.generated_count == 0;
  }
  if (generated_set_count == 0 || generated_set_count > kMaxGeneratorCount) return {};
  return select_scores(data, distortion, [&](const Sample& sample) {
    if (sample.generated) return false;
    return has_real_set ? sets[sample.set].generated_count == 0 : !sample.is_duplicate;
  });
}

ScoreGroup weight_scores_by_source(const Dataset& data, const DistortionScores& distortion) {
  ScoreGroup group;
  for (const bool generated : {false, true}) {
    std::vector<double> image_counts(data.sources.size());
    double source_count = 0;
    for (const ImageScore& score : distortion.scores) {
      const Sample& sample = data.samples[score.sample_index];
      if (sample.generated != generated || sample.is_duplicate || std::isnan(score.value)) continue;
      if (++image_counts[sample.source] == 1) ++source_count;
    }
    for (const ImageScore& score : distortion.scores) {
      const Sample& sample = data.samples[score.sample_index];
      if (sample.generated == generated && !sample.is_duplicate)
        group.add(sample, score, 0.5 / source_count / image_counts[sample.source]);
    }
  }
  return group;
}

}  // namespace patchcraft
