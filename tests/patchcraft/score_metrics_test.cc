// Score files, and the metrics that are computed from them.
#include <algorithm>
#include <cmath>
#include <format>

#include "base/text.h"
#include "patchcraft/evaluation/benchmark.h"
#include "patchcraft/evaluation/score_files.h"
#include "patchcraft/report/result_tables.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

using doctest::Approx;

Scores parse_scores(const std::string& csv, const ScoreFileOptions& options = {}) {
  const TemporaryDirectory directory;
  return read_scores("x", {directory.write("scores.csv", csv)}, options);
}

std::string get_parse_error(const std::string& csv, const ScoreFileOptions& options = {}) {
  return get_error_message([&] { parse_scores(csv, options); });
}

ResultTable compute_table(const std::string& csv, const ScoreFileOptions& options = {}) {
  return build_result_tables(parse_scores(csv, options), 50, 0).at(0);
}

// 32 rows whose labels alternate. `get_score` takes the row index.
std::string make_score_file(const std::string& column,
                            const std::function<double(int)>& get_score) {
  std::string csv = "path,label," + column + "\n";
  for (int i = 0; i < 32; ++i) csv += std::format("{}.png,{},{}\n", i, i % 2, get_score(i));
  return csv;
}

std::string list_rows(const ResultTable& table) {
  std::vector<std::string> names;
  for (const ResultRow& row : table.rows) names.push_back(row.set);
  return join(names, " ");
}

TEST_CASE("a score file may have R's and pandas's missing, infinite and Boolean values") {
  const Scores scores = parse_scores(
      "\"\",path,label,distortion,logit\n1,a,FALSE,NA,-Inf\n2,b,True,NA,inf\n3,c,true,,NA\n");
  REQUIRE(scores.distortions.size() == 1);
  CHECK(scores.distortions[0].distortion == "none");
  CHECK(scores.distortions[0].scores.at(0).value == -1e100);
  CHECK(scores.distortions[0].scores.at(1).value == 1e100);
  CHECK(std::isnan(scores.distortions[0].scores.at(2).value));
  CHECK(scores.data.count_class(true) == 2);
  CHECK(parse_scores("path;label;prob\na;1;12,5 %\n").distortions[0].scores[0].value == 0.125);
  CHECK(parse_scores("path,label,source,logit\na,0,Canon,1\nb,0,canon.,2\n").data.sources.size() ==
        1);
}

TEST_CASE("the score column is found by its name, by a flag, or as the only other one") {
  CHECK(parse_scores("filename,model_a\nreal/a,-3\nfake/a,2\n").unit == "logit");
  CHECK(parse_scores("filename,score\nreal/a,0.3\nfake/a,0.6\n").unit == "probability");
  CHECK(get_parse_error("filename,score\nreal/a,30\nfake/a,60\n") ==
        Containing{"threshold is unknown"});
  const std::string two_models = "filename,a,b\nreal/a,-3,0.25\n";
  CHECK(get_parse_error(two_models) == Containing{"(filename, a, b)"});
  CHECK(
      parse_scores(two_models, {.columns = {.probability = "b"}}).distortions[0].scores[0].value ==
      0.25);
  CHECK(get_parse_error(two_models, {.columns = {"c"}}) == Containing{"no column named \"c\""});
}

TEST_CASE("a score is preferred to a prediction, and a score for the real class is rejected") {
  for (const std::string columns : {"y_pred,y_prob", "pred,y_score"}) {
    CAPTURE(columns);
    CHECK(parse_scores("path," + columns + "\nfake/a,1,0.75\n").distortions[0].scores[0].value ==
          0.75);
  }
  const std::string csv = "path,prob_real\nreal/a,0.75\n";
  CHECK(get_parse_error(csv) == Containing{"is higher for real images"});
  CHECK(parse_scores(csv, {.columns = {.probability = "prob_real"}}).unit == "probability");
}

TEST_CASE("scores that contradict their column name are rejected or get a note") {
  const std::string sigmoids =
      make_score_file("logit", [](int i) { return i % 2 * 0.6 + i / 100.0; });
  CHECK(get_parse_error(sigmoids) == Containing{"as probabilities are"});
  CHECK(compute_table(sigmoids, {.columns = {.probability = "logit"}}).rows[0].metrics[kAccuracy] ==
        1);
  CHECK(compute_table(sigmoids, {.columns = {"logit"}}).rows[0].metrics[kAccuracy] ==
        Approx(17.0 / 32));

  const Metrics binary =
      compute_table(make_score_file("probability", [](int i) { return i < 8 ? 0 : i % 2; }))
          .rows[0]
          .metrics;
  CHECK(binary[kAccuracy] == 0.875);
  for (const Metric metric : {kAveragePrecision, kAuc, kTprAt5PercentFpr})
    CHECK(std::isnan(binary[metric]));

  CHECK(parse_scores(make_score_file("probability", [](int i) {
          return 0.6 + i / 100.0;
        })).data.notes.at(0) == Containing{"confidences in the predicted class"});
  CHECK(parse_scores(make_score_file("logit", [](int i) {
          return i % 2 == 0 ? i : -i;
        })).data.notes.at(0) == Containing{"inverted"});
}

TEST_CASE("a score file's training rows are excluded, unless eval wrote it") {
  const std::string csv = "path,label,split,logit\na,0,train,-5\nb,0,test,1\nc,1,test,-1\n";
  CHECK(compute_table(csv).rows[0].metrics[kAccuracy] == 0);
  CHECK(parse_scores(csv, {.split = "all"}).data.size() == 3);
  CHECK(parse_scores("path,logit\nd/train/real/a,1\nd/test/real/a,1\n").data.size() == 1);
  CHECK(parse_scores(std::string(kScoresHeader) +
                     "d/train/real/a,0,x,x,none,1,\nd/test/real/a,0,x,x,none,1,\n")
            .data.size() == 2);
}

TEST_CASE("an image counts once in a score file, and contradictory rows are rejected") {
  const Scores retried = parse_scores("path,label,logit\na,0,-2\n./a,0,\n");
  REQUIRE(retried.data.size() == 1);
  CHECK(retried.distortions[0].scores.at(0).value == -2);
  CHECK(get_parse_error("path,label,logit\na,0,-2\na,0,3\n") == Containing{"lines 2 and 3"});
  CHECK(get_parse_error("path,label,logit\nreal/a,1,2\nfake/a,0,3\n") == Containing{"contradict"});
  const ResultTable shared =
      compute_table("path,label,set,logit\nr,0,x,-2\nr,0,y,-2\na,1,x,2\nb,1,y,3\n");
  CHECK(shared.find_row("y")->real_count == 1);
  CHECK(shared.find_row("all")->real_count == 1);
}

TEST_CASE("a score file takes its ground truth from a data set") {
  const Dataset truth{
      "/sets/d",
      {{"a.png", false, Split::test}, {"b.png", true, Split::test}, {"c.png", true, Split::train}}};
  const ResultRow row =
      compute_table("path,logit\nD:\\d\\a.png,-2\nd/b.png,2\nc.png,-3\n", {.ground_truth = &truth})
          .rows[0];
  CHECK(row.real_count + row.generated_count == 2);
  CHECK(row.metrics[kAccuracy] == 1);
  CHECK(get_parse_error("path,label,logit\na.png,1,2\n", {.ground_truth = &truth}) ==
        Containing{"contradicts --data"});
}

TEST_CASE("each generator is ranked against the shared real images") {
  // Generator one has the order g r r g: AP = (1 + 2/4) / 2, and AUC = 2/4.
  for (const auto& [real, one, two] : {std::tuple("photos/0_real", "one/1_fake", "two/1_fake"),
                                       {"real", "fake/one/cats", "fake/two"}}) {
    const ResultTable table = compute_table(
        std::format("path,logit\n{0}/a,-1\n{0}/b,1\n{1}/a,2\n{1}/b,-2\n{2}/a,3\n", real, one, two));
    REQUIRE(table.find_row("one") != nullptr);
    const ResultRow& row = *table.find_row("one");
    CHECK(row.metrics[kAveragePrecision] == 0.75);
    CHECK(row.metrics[kAuc] == 0.5);
    CHECK(row.real_count == 0);
    CHECK(std::isnan(row.metrics[kRealAccuracy]));
    CHECK(table.find_row("two")->metrics[kAccuracy] == 1);
    CHECK(table.find_row("two")->metrics[kAuc] == 1);
  }
  CHECK(list_rows(compute_table("path,label,source,logit\na,0,x,-2\nb,1,mean,2\nc,1,sd,3\n")) ==
        "images images/mean sd all mean");
  CHECK(list_rows(compute_table("path,logit\nreal/cat/a,-2\nfake/cat/a,2\nfake/dog/a,3\n")) ==
        "images all mean");
}

TEST_CASE("a generator whose name may also be a class or a split has its row") {
  const auto list_generator_rows = [](const char* first, const char* second) {
    return list_rows(compute_table(
        std::format("path,logit\nreal/a,-2\nfake/{}/a,2\nfake/{}/a,3\n", first, second),
        {.split = "all"}));
  };
  CHECK(list_generator_rows("deepfake", "faceswap") == "images deepfake faceswap all mean");
  CHECK(list_generator_rows("flux/dev", "flux/schnell") == "images dev schnell all mean");
  CHECK(list_generator_rows("dev/sdxl", "test/sdxl") == "images all mean");
}

TEST_CASE(
    "an incomplete benchmark gets a note, and a set without a class is excluded from the means") {
  std::string csv = "path,logit\n";
  for (const std::string_view set : kBenchmarkSets)
    csv += std::format("{0}/0_real/a,-2\n{0}/1_fake/a,-3\n", set);
  CHECK(describe_benchmark_gaps({compute_table(csv)}).empty());
  csv.erase(csv.find("ADM/1_fake"), std::string_view("ADM/1_fake/a,-3\n").size());
  csv.erase(csv.find("SDXL"));
  const ResultTable table = compute_table(csv);
  const std::vector<std::string> notes = describe_benchmark_gaps({table, table});
  REQUIRE(notes.size() == 1);
  CHECK(notes[0] == Containing{"ADM has no generated images; it lacks SDXL"});
  CHECK(table.find_row("mean")->metrics[kAccuracy] == 0.5);
  CHECK(table.find_row("mean16") == nullptr);
}

TEST_CASE("a proportion of 0 or 1 has the Wilson interval") {
  const ResultTable table = compute_table(make_score_file("logit", [](int i) { return -2 - i; }));
  for (const ResultRow& row : table.rows) {
    CHECK(report::format_interval(row, kFakeAccuracy) == "0.0-19.4");
    CHECK(report::format_interval(row, kRealAccuracy) == "80.6-100.0");
  }
  ResultRow precise{};
  precise.intervals.low[kAuc] = 0.99999;
  precise.intervals.high[kAuc] = 1;
  CHECK(report::format_interval(precise, kAuc) == "99.9-100.0");
}

TEST_CASE("property: each interval has a positive width, and contains its estimate") {
  Random random(0);
  for (int iteration = 0; iteration < 40; ++iteration) {
    Scores scores{"x", {"", {}, {"a", "b"}, {"p", "q", "r"}}, {{"none"}}, {.has_verdicts = true}};
    const double separation = pick_random(random, {-9.0, 0.0, 1.0, 9.0});
    for (int64_t i = 0, count = 1 + random.sample_uniform_int(20); i < count; ++i) {
      const bool generated = random.sample_uniform_int(2) == 1;
      scores.data.samples.push_back(
          {"", generated, {}, pick_random(random, {0, 1}), pick_random(random, {0, 1, 2})});
      const double value =
          std::round(random.sample_normal()) + (generated ? separation : -separation);
      scores.distortions[0].scores.push_back({i, value, value > 1});
    }
    const std::vector<ResultTable> tables =
        build_result_tables(scores, pick_random(random, {1, 20}), iteration);
    for (const ResultRow& row : tables.at(0).rows) {
      for (int metric = 0; metric < kMetricCount; ++metric) {
        if (std::isnan(row.metrics[metric])) continue;
        INFO("round ", iteration, ", row ", row.set, ", ", kMetricNames[metric].key);
        const double low = row.intervals.low[metric];
        const double high = row.intervals.high[metric];
        CHECK((low >= 0 && low <= row.metrics[metric] && low + 0.01 < high));
        CHECK((high <= 1 + 1e-12 && high >= row.metrics[metric] - 1e-12));
      }
    }
  }
}

}  // namespace
}  // namespace patchcraft::tests
