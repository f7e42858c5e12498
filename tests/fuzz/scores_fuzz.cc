// Parses the input as a score file.
#include <cmath>

#include "patchcraft/evaluation/score_files.h"
#include "tests/fuzz/support.h"

namespace patchcraft::fuzz {

void fuzz_input(std::string_view input) {
  // An input of odd size is passed twice, to cover the merging of files.
  const std::vector<std::string> paths(1 + input.size() % 2, write_memory_file(input));
  Scores scores;
  const Dataset truth{"data", {{"real/a.png", false, Split::test}, {"b.png", true, Split::train}}};
  const ScoreFileOptions options{.ground_truth = input.size() % 3 == 0 ? &truth : nullptr};
  if (!is_accepted([&] { scores = read_scores("detector", paths, options); })) return;
  const Dataset& data = scores.data;
  int64_t row_count = 0;
  for (const DistortionScores& distortion_scores : scores.distortions) {
    for (const ImageScore& score : distortion_scores.scores) {
      const Sample& sample = data.samples.at(score.sample_index);
      check_invariant(!data.sets.at(sample.set).empty(), "a set has a name");
      check_invariant(sample.source < std::ssize(data.sources), "a source is in the list");
      check_invariant(!std::isinf(score.value), "a score is finite or absent");
      check_invariant(scores.unit == "logit" || !(score.value < 0 || score.value > 1),
                      "a probability is from 0 to 1");
      ++row_count;
    }
  }
  check_invariant(row_count == data.size() && row_count > 0, "each row has one score");
}

}  // namespace patchcraft::fuzz
