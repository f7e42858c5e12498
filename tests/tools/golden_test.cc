// Files that the released program wrote, and its results. tests/fixtures/golden/generate.sh has the
// commands. A failure here means that users' stored files would no longer open or score the same.
#include <format>

#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

constexpr const char* kScoringFlags = "--views 4 --precision f32";

// Instruction sets round differently. docs/verification.md gives the differences that were
// measured.
constexpr double kLogitTolerance = 2e-3;
constexpr double kSmallLogitTolerance = 2e-5;  // For the fixtures' models, whose logits are near 0.
constexpr double kLossTolerance = 2e-4;

// A working directory with a copy of the golden files.
class GoldenFixture : public CliFixture {
 public:
  GoldenFixture() { fs::copy("tests/fixtures/golden", path(), fs::copy_options::recursive); }

  std::vector<Json> read_records(const std::string& name) const {
    return parse_json_lines(read_text_file(*this / name));
  }
};

// Each field of `expected` must be in `actual`, which may have more.
void check_records(const std::vector<Json>& actual, const std::vector<Json>& expected,
                   double tolerance) {
  REQUIRE_FALSE(expected.empty());
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    for (const auto& field : expected[i].items()) {
      if (field.key() == "images_per_second" || field.key() == "reason") continue;
      INFO("record ", i, ", field ", field.key());
      const Json& value = actual[i].at(field.key());
      if (field.value().is_number_float()) {
        CHECK(std::abs(value.get<double>() - field.value().get<double>()) <= tolerance);
      } else {
        CHECK(value == field.value());
      }
    }
  }
}

// The built-in model's verdicts belong to the detection policy, so only its logits are pinned.
std::vector<Json> select_logits(std::vector<Json> records) {
  for (Json& record : records) record = {{"path", record["path"]}, {"logit", record["logit"]}};
  return records;
}

TEST_CASE("golden: the built-in model gives the released logits") {
  const GoldenFixture golden;
  check_records(
      golden.run(std::format("detect images --format jsonl {}", kScoringFlags)).parse_records(),
      select_logits(golden.read_records("built_in.jsonl")), kLogitTolerance);
}

TEST_CASE("golden: the built-in model gives the released logits on the sample images" *
          doctest::skip(!has_external_test_data())) {
  const GoldenFixture golden;
  const std::vector<Json> expected = select_logits(golden.read_records("built_in_sample.jsonl"));
  std::string paths;
  for (const Json& record : expected) paths += record.at("path").get<std::string>() + "\n";
  golden.write("paths", paths);
  fs::create_directory_symlink(fs::absolute(get_external_data_path("images/sample")),
                               golden / "sample");
  const ProcessResult result = golden.run_shell(
      std::format("cd sample && {0}/patchcraft detect - --format jsonl {1} <{0}/paths",
                  golden.path(), kScoringFlags));
  check_records(result.parse_records(), expected, kLogitTolerance);
}

TEST_CASE("golden: released models keep their hash, calibration, logits and verdicts") {
  const GoldenFixture golden;
  for (const auto& [model, records] : std::vector<std::pair<std::string, std::string>>{
           {"calibrated.safetensors", "calibrated.jsonl"},
           {"paper/checkpoint.safetensors", "paper/records.jsonl"},
           {"robust/checkpoint.safetensors", "robust/records.jsonl"}}) {
    CAPTURE(model);
    const ProcessResult result =
        golden.run(std::format("detect images --model {} --format jsonl {}", model, kScoringFlags));
    check_records(result.parse_records(), golden.read_records(records), kSmallLogitTolerance);
  }
}

// The data set has copies of images, unbalanced classes, an unreadable file, and directories named
// dev, generated and @eaDir. The log therefore changes with the rules for labels, the holdout, the
// replacement of unreadable files and the validation metric.
TEST_CASE("golden: a released run resumes with the split and the rules that it began with") {
  const GoldenFixture golden;
  for (const std::string recipe : {"paper", "robust"}) {
    CAPTURE(recipe);
    const ProcessResult result = golden.run(
        std::format("train --data data --out {} --resume --steps 8 --precision f32", recipe));
    REQUIRE_MESSAGE(result.exit_status == 1, result.stderr_text);  // 1, for the unreadable file.
    check_records(golden.read_records(recipe + "/log.jsonl"),
                  golden.read_records(recipe + "/resumed_log.jsonl"), kLossTolerance);
  }
}

TEST_CASE("golden: a released score file gives the released metrics") {
  const GoldenFixture golden;
  const ProcessResult result =
      golden.run("eval --from golden=scores.csv --bootstrap 0 --format json");
  REQUIRE_MESSAGE(result.exit_status == 0, result.stderr_text);
  check_records(Json::parse(result.stdout_text).at("results"),
                Json::parse(read_text_file(golden / "scores.json")).at("results"), 1e-12);
}

TEST_CASE("a filter that selects no test case fails") {
  const CliFixture directory;
  const std::string program = fs::read_symlink("/proc/self/exe");
  const ProcessResult result = directory.run_shell(std::format("'{}' --test-case=absent", program));
  CHECK(result.exit_status == 1);
  CHECK(result.stdout_text == Containing{"select no test case"});
}

}  // namespace
}  // namespace patchcraft::tests
