// Metrics, test sets, score files and calibration.
#include <algorithm>
#include <cmath>
#include <format>
#include <fstream>
#include <numeric>
#include <sstream>

#include "base/text.h"
#include "data/dataset/labels.h"
#include "patchcraft/evaluation/benchmark.h"
#include "patchcraft/evaluation/calibration.h"
#include "patchcraft/evaluation/leaderboard.h"
#include "patchcraft/evaluation/score_files.h"
#include "patchcraft/evaluation/test_sets.h"
#include "patchcraft/report/result_tables.h"
#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

using doctest::Approx;
using Names = std::vector<std::string>;

// Normally distributed, with mean -1 for real images and +1 for generated ones.
std::vector<LabelledScore> make_normal_scores(int per_class, Random& random) {
  std::vector<LabelledScore> scores(2 * size_t{1} * per_class);
  for (int i = 0; i < 2 * per_class; ++i)
    scores[i] = {random.sample_normal() + (i % 2 == 1 ? 1 : -1), i % 2 == 1};
  return scores;
}

Scores parse_scores(const std::string& csv) {
  const TemporaryDirectory directory;
  return read_scores("mine", {directory.write("scores.csv", csv)});
}

ResultTable compute_table(const std::string& csv) {
  return build_result_tables(parse_scores(csv), 20, 0).at(0);
}

// The set of each image that is kept.
Names list_set_names(const std::string& root, const Names& paths) {
  Dataset data{root};
  Names directories;
  for (const std::string& path : paths) directories.emplace_back(get_directory(path));
  const std::vector<DirectoryLabels> labels = label_directories(directories, root, {});
  for (size_t i = 0; i < paths.size(); ++i) {
    data.samples.push_back({paths[i], false, labels[i].split});
    data.samples.back().class_depth = labels[i].class_depth;
  }
  keep_split(data, "auto");
  assign_set_names(data);
  Names sets;
  for (const Sample& sample : data.samples) sets.push_back(data.sets[sample.set]);
  return sets;
}

TEST_CASE("the metrics match scikit-learn, with ties, weights and missing classes") {
  std::ifstream file("tests/fixtures/metrics.txt");
  int case_count = 0;
  for (std::string line; std::getline(file, line); ++case_count) {
    std::istringstream tokens(line);
    const auto read_number = [&] {
      std::string token;
      tokens >> token;
      return std::stod(token);
    };
    std::vector<LabelledScore> scores(read_number());
    for (LabelledScore& image : scores) image.generated = read_number() == 1;
    for (LabelledScore& image : scores) image.score = read_number();
    for (LabelledScore& image : scores) image.weight = read_number();
    const Metrics metrics = RankedScores(scores, {}).compute_metrics();
    for (int metric = 0; metric < kFalsePositiveRate; ++metric) {
      const double expected = read_number();
      INFO("case ", case_count, ", ", kMetricNames[metric].key, ": ", metrics[metric], " for ",
           expected);
      CHECK((std::isnan(expected) ? std::isnan(metrics[metric])
                                  : std::abs(metrics[metric] - expected) < 1e-9));
    }
  }
  CHECK(case_count == 27);
}

TEST_CASE("the areas under the curves are the AUC and the AP") {
  const auto compute_area = [](const Curve& curve) {
    double sum = 0;
    for (size_t i = 1; i < curve.size(); ++i)
      sum += (curve[i].first - curve[i - 1].first) * (curve[i].second + curve[i - 1].second) / 2;
    return sum;
  };
  Random random(0);
  for (int iteration = 0; iteration < 20; ++iteration) {
    std::vector<LabelledScore> scores = make_normal_scores(1 + iteration, random);
    for (LabelledScore& image : scores)
      image = {std::round(image.score), image.generated, random.sample_uniform(1, 3)};
    const RankedScores ranking(scores, {});
    CHECK(compute_area(ranking.compute_roc_curve()) == Approx(ranking.compute_metrics()[kAuc]));
    CHECK(compute_area(ranking.compute_precision_recall_curve()) ==
          Approx(ranking.compute_metrics()[kAveragePrecision]));
  }
}

TEST_CASE("a bootstrap interval has the binomial width, and does not depend on the image order") {
  Random random(1);
  std::vector<LabelledScore> scores = make_normal_scores(400, random);
  const auto compute_interval = [&](uint64_t seed) {
    const Intervals intervals =
        compute_percentile_intervals(RankedScores(scores, {}).compute_bootstrap_metrics(500, seed));
    return std::pair(intervals.low[kRealAccuracy], intervals.high[kRealAccuracy]);
  };
  const double p = RankedScores(scores, {}).compute_metrics()[kRealAccuracy];
  const std::pair first = compute_interval(0);
  CHECK(std::abs(first.first - (p - 1.96 * std::sqrt(p * (1 - p) / 400))) < 0.007);
  CHECK(std::abs(first.second - (p + 1.96 * std::sqrt(p * (1 - p) / 400))) < 0.007);
  std::ranges::reverse(scores);
  CHECK(compute_interval(0) == first);
  CHECK(compute_interval(1) != first);
}

TEST_CASE("sets are named after directories in each layout, and training images are excluded") {
  CHECK(list_set_names("d", {"progan/car/0_real/a", "progan/train/1_fake/a", "ADM/0_real/a"}) ==
        Names{"progan", "progan", "ADM"});
  CHECK(list_set_names("d/progan/", {"car/0_real/a", "train/1_fake/a"}) ==
        Names{"progan", "progan"});
  CHECK(list_set_names("d", {"mine/x/train/ai/a", "mine/x/val/ai/a", "VQDM/val/nature/a",
                             "VQDM/train/ai/a"}) == Names{"mine", "VQDM"});
  CHECK(list_set_names("d", {"train/real/a", "val/real/a", "test/fake/a"}) == Names{"val", "test"});
  CHECK(list_set_names("d", {"/data/val/one/real/a", "/data/val/two/fake/a"}) ==
        Names{"one", "two"});
  CHECK(list_set_names("d", {"train/progan/real/a", "train/adm/real/a", "val/progan/real/a"}) ==
        Names{"progan"});
  CHECK(list_set_names("d", {"old/biggan/real/a", "new/biggan/real/a"}) ==
        Names{"old/biggan", "new/biggan"});
  CHECK(list_set_names("photos", {"REAL/x/a", "Fake/a", "b"}) == Names(3, "photos"));
  CHECK(list_set_names("d", {"mean/real/a", "all/real/a"}) == Names{"./mean", "./all"});
}

TEST_CASE("unmarked images beside a held-out split are training images") {
  CHECK(list_set_names("d", {"real/a", "fake/a", "test/real/a"}) == Names{"test"});
  CHECK(list_set_names("d", {"one/real/a", "two/real/a", "two/val/real/a"}) == Names{"one", "two"});
  Dataset data{"d", {{"one/real/a", false, Split::unmarked}, {"two/real/a", false, Split::test}}};
  for (Sample& sample : data.samples) sample.class_depth = 1;
  keep_split(data, "auto");
  CHECK(data.notes.at(0) == Containing{"1 of the images are not marked"});
}

TEST_CASE("a benchmark set is one source, whatever its number of category directories") {
  const ResultTable table =
      compute_table("path,logit\nprogan/car/1_fake/a,1\nprogan/cat/1_fake/a,1\nADM/1_fake/a,-1\n");
  CHECK(table.find_row("all")->metrics[kFakeAccuracy] == Approx(0.5));
}

TEST_CASE("duplicate rows, and labels that may come from an unrelated directory, get a note") {
  CHECK(parse_scores("path,label,set,logit\na,0,x,1\na,0,y,1\na,0,x,1\n").data.notes ==
        Names{"mine: left out 1 duplicate rows"});
  CHECK(parse_scores("path,logit\n/home/fake/photos/a,1\n").data.notes.at(0) ==
        Containing{"every image is generated"});
  CHECK(parse_scores("path,logit\nreal/a,1\nfake/a,1\n").data.notes.empty());
}

TEST_CASE("one-class sets report the defined metrics, and the row all weights sources equally") {
  const ResultTable table = compute_table(
      "path,label,set,logit\na,0,big,-1\nb,0,big,-1\nc,0,big,-1\nd,0,small,2\ne,1,made,1\nf,1,made,"
      "\n");
  const ResultRow& big = *table.find_row("big");
  CHECK(big.metrics[kRealAccuracy] == 1);
  for (const Metric metric : {kFakeAccuracy, kAveragePrecision, kAuc, kTprAt1PercentFpr})
    CHECK(std::isnan(big.metrics[metric]));
  const ResultRow& all = *table.find_row("all");
  CHECK(all.metrics[kRealAccuracy] == Approx(0.5));
  CHECK(all.metrics[kAuc] == Approx(0.5));
  CHECK(all.metrics[kAccuracy] == Approx(0.75));
  CHECK(all.skipped_count == 1);
  CHECK(table.rows.back().set == "mean");
  CHECK(table.rows.back().metrics[kAccuracy] == Approx(2.0 / 3));
  CHECK(table.rows.back().metrics[kAuc] == 0.75);  // Set "made" against "big" and "small".
}

TEST_CASE("the benchmark's directories give the 16-set mean and the published results") {
  std::string csv = "path,logit\n";
  for (const std::string set :
       {"progan", "stylegan", "biggan", "cyclegan", "stargan", "gaugan", "stylegan2",
        "whichfaceisreal", "ADM", "Glide", "Midjourney", "stable_diffusion_v_1_4",
        "stable_diffusion_v_1_5", "VQDM", "wukong", "DALLE2", "sd_xl"}) {
    csv += std::format("{0}/0_real/a,-2\n{0}/1_fake/a,{1}\n", set, set == "sd_xl" ? -1 : 1);
  }
  const ResultTable table = compute_table(csv);
  CHECK(table.find_row("mean16")->metrics[kAccuracy] == 1);
  CHECK(table.find_row("mean")->metrics[kAccuracy] == Approx(16.5 / 17));
  const std::vector<Leaderboard> leaderboards = build_leaderboards({table});
  REQUIRE(leaderboards.at(0).summary_names == Names{"mean16", "mean"});
  CHECK(leaderboards[0].entries.size() == 11);
  CHECK(report::format_detector_label(leaderboards[0].entries.back()) == "PatchCraft*");
  for (const auto& [index, value_index, published] :
       {std::tuple(0, 17, 0.8931), {0, 18, 0.8985}, {1, 17, 0.9584}, {1, 18, 0.9607}})
    CHECK(std::abs(leaderboards[index].entries.back().values[value_index] - published) < 1e-4);
  CHECK_FALSE(
      build_leaderboards({compute_table("path,logit\nprogan/0_real/a,1\n")}).at(0).has_published());
}

TEST_CASE("the published results match the paper" * doctest::skip(!has_external_test_data())) {
  int count = 0;
  std::ifstream file(get_external_data_path("reference/published.csv"));
  for (std::string line; std::getline(file, line);) {
    const Names cells = split_and_trim(line, ',');
    const auto* detector = std::ranges::find(kPublishedDetectors, cells[0]);
    if (detector == kPublishedDetectors.end()) continue;
    const double value = get_published_value(cells[3] == "ap" ? kAveragePrecision : kAccuracy,
                                             detector - kPublishedDetectors.begin(),
                                             find_benchmark_set(cells[1]).value_or(0), cells[2]);
    if (100 * value == Approx(std::stod(cells[4]))) ++count;
  }
  CHECK(count == 1360);
}

TEST_CASE("SIDBench's Label column is not the ground truth when it equals the prediction") {
  const std::string header = "Image Path,Prediction,Label\r\n";
  const ResultTable table = compute_table(
      header +
      "/d/biggan/0_real/a,0.9,1\r\n/d/biggan/0_real/b,0.5,0\r\n/d/biggan/1_fake/a,0.7,1\r\n");
  CHECK(table.rows.at(0).set == "biggan");
  CHECK(table.rows[0].metrics[kRealAccuracy] == 0.5);
  CHECK(table.rows[0].metrics[kAuc] == 0.5);
  CHECK(get_error_message([&] { parse_scores(header + "a,0.9,1\nb,0.1,0\n"); }) ==
        Containing{"own prediction"});
  CHECK(get_error_message([&] { parse_scores(header + "real/a,0.9,1\nb,0.1,0\n"); }) ==
        Containing{"own prediction"});
  CHECK(compute_table(header + "a,0.9,0\nb,0.1,0\n").rows[0].metrics[kAccuracy] == 0.5);
}

TEST_CASE("score files are read in spreadsheet dialects, or rejected with the line number") {
  CHECK(parse_scores("\xef\xbb\xbfPath;Label;Logit\r\na;real;-1,5\r\n")
            .distortions.at(0)
            .scores.at(0)
            .value == -1.5);
  CHECK(parse_scores("path,label,set,logit\na,0,'=x,1\n").data.sets == Names{"=x"});
  CHECK(get_error_message([] { parse_scores("path,label,logit\na,0,high\n"); }) ==
        Containing{"line 2: the score"});
  CHECK(get_error_message([] { parse_scores("path,label,probability\na,0,7\n"); }) ==
        Containing{"not a probability"});
  CHECK(get_error_message([] { parse_scores("path,logit\na,1\n"); }) == Containing{"has no label"});
  CHECK(get_error_message([] { parse_scores("path,logit\n"); }) == Containing{"no scores"});
  CHECK(get_error_message([] { parse_scores("path,label,logit\na,0,\n"); }) ==
        Containing{"no scores"});
  CHECK(parse_scores("path,label,logit\na,0E+00,1\nb,1.000e+00,1\n").data.count_class(true) == 1);
  CHECK(get_error_message([] { parse_scores("name,value\n"); }) == Containing{"needs a header"});
}

TEST_CASE("calibration finds the true log odds, and keeps the error rates under each distortion") {
  Random random(2);
  std::vector<std::vector<LabelledScore>> scores_by_distortion = {make_normal_scores(2000, random)};
  const CalibrationFit fit = fit_calibration(scores_by_distortion, {0.01, 0.05});
  CHECK(fit.warnings.empty());
  CHECK(std::abs(fit.calibration.scale - 2) < 0.15);
  CHECK(std::abs(fit.calibration.offset) < 0.1);
  CHECK(std::abs(fit.calibration.upper_threshold - (-1 + 2.326)) < 0.2);
  CHECK(std::abs(fit.calibration.lower_threshold - (1 - 1.645)) < 0.15);

  scores_by_distortion.push_back(make_normal_scores(2000, random));
  for (LabelledScore& image : scores_by_distortion[1]) image.score += 1;
  const Calibration both = fit_calibration(scores_by_distortion, {0.01, 0.05}).calibration;
  CHECK(RankedScores(scores_by_distortion[1], {both.upper_threshold})
            .compute_metrics()[kRealAccuracy] == Approx(1 - 19.0 / 2000));
  CHECK(both.lower_threshold == fit.calibration.lower_threshold);
}

TEST_CASE("calibration uses weights, warns of too few images, and rejects a model at chance") {
  Random random(3);
  std::vector<std::vector<LabelledScore>> scores_by_distortion = {make_normal_scores(19, random)};
  CHECK(fit_calibration(scores_by_distortion, {}).warnings.empty());
  CHECK(fit_calibration(scores_by_distortion, {0.01, 0.05}).warnings.at(0) ==
        Containing{"too few real images for a false-alarm rate of 1 %: it needs at least 99"});
  scores_by_distortion[0][1].weight = 10;
  CHECK(fit_calibration(scores_by_distortion, {}).warnings.at(0) ==
        Containing{"too few generated"});
  for (LabelledScore& image : scores_by_distortion[0]) image.score = -image.score;
  CHECK(get_error_message([&] { fit_calibration(scores_by_distortion, {}); }) ==
        Containing{"no better than chance"});

  // Separable classes: Platt's targets are 1/3 and 2/3, and the two thresholds are equal.
  scores_by_distortion = {{{3, false}, {5, true}}};
  const Calibration separated = fit_calibration(scores_by_distortion, {}).calibration;
  CHECK(separated.scale == Approx(std::log(2)));
  CHECK(separated.lower_threshold == Approx(4));
  CHECK(separated.upper_threshold == Approx(4));
}

}  // namespace
}  // namespace patchcraft::tests
