// The effect of a file's declared source on its verdict, through the command line.
#include "tests/data/metadata_support.h"
#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

// Writes copies of a.png with metadata, and gives the model thresholds that no logit reaches.
void write_declared_images(const CliFixture& fixture, double threshold) {
  const std::string png = read_text_file(fixture / "a.png");
  fixture.write("generated.png", add_png_source_type(png, "trainedAlgorithmicMedia"));
  fixture.write("edited.png", add_png_source_type(png, "compositeWithTrainedAlgorithmicMedia"));
  fixture.write("captured.png", add_png_source_type(png, "digitalCapture"));
  Model model = load_model(fixture / "model");
  model.calibration = Calibration{.lower_threshold = threshold, .upper_threshold = threshold};
  fixture.write("model", serialize_model(model));
}

TEST_CASE(
    "a declaration of generation gives the verdict, except in the benchmark policy and eval") {
  const CliFixture fixture;
  write_declared_images(fixture, 1e6);
  fixture.write("small.png", add_png_source_type(encode_png(make_random_image(8, 8, 0)),
                                                 "trainedAlgorithmicMedia"));
  const std::vector<Json> records =
      fixture.detect("a.png generated.png edited.png small.png --views 1").parse_records();
  REQUIRE(records.size() == 4);
  CHECK(records[0]["verdict"] == "real");
  CHECK(records[0]["declared_source"].is_null());
  CHECK(records[1]["verdict"] == "generated");
  CHECK(records[1]["reason_code"] == "declared_generated");
  CHECK(records[1]["declared_source"] == "xmp:trainedAlgorithmicMedia");
  CHECK(records[1]["logit"] == records[0]["logit"]);
  CHECK(records[2]["verdict"] == "real");
  CHECK(records[2]["declared_source"] == "xmp:compositeWithTrainedAlgorithmicMedia");
  CHECK(records[3]["verdict"] == "generated");

  const Json benchmark =
      fixture.detect("generated.png --policy benchmark --views 1").parse_records().at(0);
  CHECK(benchmark["verdict"] == "real");
  CHECK(benchmark["declared_source"].is_null());

  REQUIRE(
      fixture.run("explain generated.png --model model --map-views 1 --out why.html").exit_status ==
      0);
  CHECK(read_text_file(fixture / "why.html") ==
        Containing{"declare it generated; signatures are not verified."});

  fixture.write("other.png", encode_png(make_random_image(130, 100, 1)));
  fixture.write("list.csv", "path,label\nother.png,0\ngenerated.png,1\n");
  const auto evaluate = [&] {
    return fixture.run("eval --data list.csv --model model --format csv --bootstrap 0").stdout_text;
  };
  const std::string with_metadata = evaluate();
  REQUIRE(with_metadata == Containing{"caught"});
  fixture.write("generated.png", read_text_file(fixture / "a.png"));
  CHECK(evaluate() == with_metadata);
}

TEST_CASE("a declaration of capture does not change the verdict") {
  const CliFixture fixture;
  write_declared_images(fixture, -1e6);
  const Json record = fixture.detect("captured.png --views 1").parse_records().at(0);
  CHECK(record["verdict"] == "generated");
  CHECK(record["declared_source"] == "xmp:digitalCapture");
}

}  // namespace
}  // namespace patchcraft::tests
