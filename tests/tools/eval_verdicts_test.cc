// eval compared with detect, and the flags that describe a data set.
#include <algorithm>
#include <format>

#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

// Noise that is opaque, half transparent, opaque with an alpha channel, or too small for a verdict.
Image make_test_image(int index) {
  const int kind = index % 4;
  Image image =
      make_random_image(kind == 3 ? 60 : 200, 100, index, /*has_alpha=*/kind == 1 || kind == 2);
  for (int64_t i = 0; image.has_alpha() && i < image.width() * image.height(); ++i) {
    uint8_t* pixel = image.pixel(0) + 4 * i;
    pixel[3] = 255;
    if (kind == 1 && i % image.width() >= 100) std::fill_n(pixel, 4, 0);
  }
  return image;
}

TEST_CASE(
    "accused and caught are detect's verdicts, and the other metrics use the benchmark policy") {
  const CliFixture directory;
  std::string list = "path,label,set\n";  // One set per image, so that each verdict has a row.
  for (int i = 10; i < 26; ++i) {
    directory.write(std::format("images/{}.png", i), encode_png(make_test_image(i)));
    list += std::format("images/{0}.png,{1},{0}\n", i, i / 4 % 2);
  }
  directory.write("list.csv", list);
  std::vector<double> logits;
  for (const Json& record : directory.detect("images").parse_records())
    logits.push_back(record["logit"]);
  std::ranges::sort(logits);
  Model model = load_model(directory / "model");
  model.calibration = Calibration{.lower_threshold = logits[7], .upper_threshold = logits[7]};
  directory.write("calibrated", serialize_model(model));

  for (const std::string flags : {"", "--views 2"}) {
    CAPTURE(flags);
    const auto run_eval = [&](const char* model_name) {
      return Json::parse(directory
                             .run(std::format("eval --data list.csv --model {0} --format json "
                                              "--bootstrap 0 --scores {0}.csv {1}",
                                              model_name, flags))
                             .stdout_text);
    };
    const Json output = run_eval("calibrated");
    const std::vector<Json> records =
        directory.run("detect images --model calibrated --format jsonl " + flags).parse_records();
    REQUIRE(records.size() == 16);
    int flagged_count = 0;
    for (size_t i = 0; i < records.size(); ++i) {
      const Json& row = output["results"].at(i);
      const int expected = records[i]["verdict"] == "generated" ? 1 : 0;
      CHECK(row[row["fake_count"] == 1 ? "caught" : "accused"] == expected);
      flagged_count += expected;
    }
    CHECK((flagged_count > 0 && flagged_count < 12));
    CHECK(output["notes"].at(0).get<std::string>() ==
          Containing{"25 % of the images are too small"});
    run_eval("model");
    CHECK(read_text_file(directory / "calibrated.csv") == read_text_file(directory / "model.csv"));
  }
}

TEST_CASE("flags name the class directories and the columns, and small images are reported") {
  const CliFixture directory;
  for (int i = 0; i < 8; ++i) {
    directory.write(std::format("data/{}/{}.png", i < 4 ? "coco" : "sdxl", i),
                    encode_png(make_random_image(32, 32, i)));
  }
  CHECK(directory.run("audit data").stderr_text == Containing{"images in coco/, sdxl/ is unknown"});
  const std::string flags = " --real coco --generated data/sdxl";
  CHECK(directory.run("audit data" + flags).stdout_text ==
        Containing{"100 % of the images are too small"});
  CHECK(
      directory
          .run("train --data data --out run --recipe paper --mosaic 32 --steps 1 --batch 2" + flags)
          .stdout_text == Containing{"too small"});

  directory.write("theirs.csv", "name,a,b\ncoco/0.png,9,0.25\nsdxl/4.png,9,0.75\n");
  const ProcessResult result = directory.run(
      "eval --data data --model model --from x=theirs.csv --path-column name "
      "--probability-column b --format csv" +
      flags);
  CHECK(result.stdout_text == Containing{"\nall,none,2,0,1.0,1.0,1.0,"});
}

TEST_CASE("eval scores slightly damaged JPEG files, and counts each once in a note") {
  const CliFixture fixture;
  const std::string jpeg = encode_jpeg(make_random_image(100, 160, 0), 90);
  fixture.write("data/real/intact.jpg", jpeg);
  fixture.write("data/fake/intact.jpg", encode_jpeg(make_random_image(100, 160, 1), 90));
  const std::string command =
      "eval --data data --model model --distort none,jpeg:90 --bootstrap 0 --format json";
  CHECK(fixture.run(command).stderr_text.empty());

  fixture.write("data/real/marker.jpg", jpeg.substr(0, jpeg.size() - 2) + jpeg);
  fixture.write("data/real/truncated.jpg", jpeg.substr(0, jpeg.size() - 100));
  const ProcessResult result = fixture.run(command);
  CHECK(result.exit_status == 0);
  const Containing expected{
      "scored 2 damaged or possibly damaged files, such as data/real/marker.jpg"};
  CHECK(result.stderr_text == expected);
  const Json output = Json::parse(result.stdout_text);
  CHECK(output["notes"].at(0).get<std::string>() == expected);
  CHECK(output["results"].back()["count"] == 4);
}

}  // namespace
}  // namespace patchcraft::tests
