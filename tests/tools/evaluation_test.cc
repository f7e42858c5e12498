// eval, refit, calibrate, explain, audit and the gallery, through the command line.
#include "tests/tools/cli_fixture.h"

#include <algorithm>

namespace patchcraft::tests {
namespace {

// Three sets of two real and two generated images under "data". The labels follow the model's
// scores, so that it is better than chance.
class LabelledFixture : public CliFixture {
 public:
  LabelledFixture() {
    for (int i = 0; i < 12; ++i)
      write("new/" + std::to_string(i), encode_png(make_random_image(100, 100, i)));
    std::vector<Json> records = detect("new").parse_records();
    std::ranges::sort(records,
                      [](const Json& a, const Json& b) { return a["logit"] < b["logit"]; });
    for (int i = 0; i < 12; ++i) {
      write(std::string("data/") + std::array{"progan", "<i>", "=\u5199"}[i % 3] +
                (i < 6 ? "/0_real/" : "/1_fake/") + "<b>" + std::to_string(i),
            read_text_file(*this / records.at(i)["path"]));
    }
  }

  Json eval(const std::string& arguments) const {
    return Json::parse(run("eval --format json " + arguments).stdout_text);
  }
};

// No script, no URL, no unescaped file name, and no NaN in a chart.
void check_page(std::string html) {
  // Images are base64, which may contain any of the substrings.
  for (size_t offset = 0; (offset = html.find("base64,", offset)) != html.npos;)
    html.erase(offset, html.find('"', offset) - offset);
  for (const char* forbidden : {"<script", "http", "<b>", "<i><", "nan,", "nan "}) {
    CAPTURE(forbidden);
    CHECK(!html.contains(forbidden));
  }
}

TEST_CASE("eval scores as detect does, skips unreadable files, and --from reproduces its table") {
  const LabelledFixture fixture;
  fixture.write("data/progan/0_real/empty.png", "");
  fixture.write("data/progan/1_fake/tiny.png",
                encode_png(make_random_image(5, 50, 0, /*has_alpha=*/true)));
  const std::string command =
      "eval --data data --model model --distort none,resize:0.5+jpeg:85 --format json --seed 3";
  const ProcessResult result = fixture.run(command + " --scores s.csv --report r.html --threads 3");
  CHECK(result.exit_status == 1);
  CHECK(result.stderr_text == "skipping data/progan/0_real/empty.png: the file is empty\n");
  CHECK(fixture.run(command + " --threads 1").stdout_text == result.stdout_text);

  const Json output = Json::parse(result.stdout_text);
  Json results = output["results"];
  REQUIRE(results.size() == 10);
  CHECK((results[0]["set"] == "progan" && results[0]["count"] == 5 && results[0]["skipped"] == 1));
  CHECK((results[4]["set"] == "mean" && results[9]["distortion"] == "resize:0.5+jpeg:85"));
  CHECK(output["settings"]["model"] == load_model(fixture / "model").compute_hash());
  CHECK(output["published"].size() == 20);

  const Json logit =
      fixture.detect("data/progan/0_real --views 1 --seed 3").parse_records().at(0)["logit"];
  CHECK(read_text_file(fixture / "s.csv") ==
        Containing{"<b>0,0,progan,progan,none," + logit.dump() + ",\n"});
  CHECK(fixture.eval("--from model=s.csv --seed 3")["results"] == results);
  CHECK(fixture.run("eval --from a=s.csv --format csv").stdout_text ==
        Containing{"\n'=\u5199,none,4,0,"});
  CHECK(fixture.run("eval --from a=s.csv --from b=s.csv").stdout_text == Containing{"b  CNNSpot*"});

  const std::string scores = read_text_file(fixture / "s.csv");
  fixture.write("lr=1.csv", scores);
  CHECK(fixture.run("eval --from lr=1.csv --bootstrap 0 --report plain.html").stdout_text ==
        Containing{"Values are in percent.\n"});
  CHECK(read_text_file(fixture / "plain.html").find("95 %") == std::string::npos);
  CHECK(fixture.run("eval --from s.csv --report plain.html").exit_status == 0);
  fixture.write("gone.csv", "path,label\ngone.png,0\n");
  CHECK(fixture.run("eval --data gone.csv --model model --scores s.csv").stderr_text ==
        Containing{"none of the images"});
  CHECK(read_text_file(fixture / "s.csv") == scores);

  const std::string report = read_text_file(fixture / "r.html");
  check_page(report);
  for (const char* substring :
       {"percent by set", "ROC curves", "histograms", "data:image/jpeg", "&#60;b&#62;"})
    CHECK(report == Containing{substring});
}

TEST_CASE("eval's holdout is what train validates on") {
  const LabelledFixture fixture;
  REQUIRE(
      fixture
          .run(
              "train --data data --out run --recipe paper --mosaic 32 --steps 1 --batch 2 --seed 4")
          .exit_status == 0);
  const Json mean =
      fixture.eval("--data data --split holdout --seed 4 --model run/model.safetensors")["results"]
          .back();
  CHECK(mean["count"] == 2);
  CHECK(mean["accuracy"] ==
        parse_json_lines(read_text_file(fixture / "run/log.jsonl")).back()["validation_accuracy"]);
}

TEST_CASE("calibrate writes a copy that gives probabilities and keeps the false-alarm rate") {
  const LabelledFixture fixture;
  const std::string command =
      "calibrate --data data --model model --out calibrated --false-alarm-rate 1%";
  const ProcessResult result = fixture.run(command);
  CHECK(result.exit_status == 0);
  CHECK(result.stderr_text == Containing{"too few real images for a false-alarm rate of 1 %"});
  for (const Json& record :
       fixture.run("detect data --model calibrated --format jsonl").parse_records()) {
    const bool generated = record["path"].get<std::string>() == Containing{"1_fake"};
    CHECK(record["probability"].is_number());
    CHECK(record["verdict"] != (generated ? "real" : "generated"));
  }
  CHECK(fixture.detect("a.png").parse_records().at(0)["probability"].is_null());
  CHECK(fixture.eval("--data data --model calibrated --views 4")["results"].back()["accused"] == 0);
  CHECK(fixture.run(command).stderr_text == Containing{"pass --force"});
}

TEST_CASE("refit learns new labels, but not from held-out images or from too few") {
  const CliFixture fixture;
  for (int i = 0; i < 80; ++i) {  // The generated ones have half the contrast.
    Image image = make_random_image(40, 40, i);
    if (i % 2 == 1) {
      for (uint8_t& value : image.bytes()) value /= 2;
    }
    fixture.write((i % 2 == 1 ? "data/fake/" : "data/real/") + std::to_string(i),
                  encode_png(image));
  }
  const auto compute_accuracy = [&](const std::string& model) {
    const ProcessResult result = fixture.run("eval --format json --data data --model " + model);
    return Json::parse(result.stdout_text)["results"].back()["accuracy"].get<double>();
  };
  REQUIRE(compute_accuracy("model") < 0.9);
  const std::string command = "refit --data data --model model --out refitted";
  CHECK(
      fixture.run(command).stdout_text ==
      Containing{"36 real and 36 generated images with --distort none; training accuracy 100.0 %"});
  CHECK(compute_accuracy("refitted") == 1);
  CHECK(fixture.run(command).stderr_text == Containing{"pass --force"});

  const std::string before = read_text_file(fixture / "refitted");
  fixture.write("data/test/real/a.png", read_text_file(fixture / "a.png"));
  CHECK(fixture.run(command + " --force --threads 1").exit_status == 0);
  CHECK(read_text_file(fixture / "refitted") == before);
  CHECK(fixture.run("refit --data data/test --out x").stderr_text ==
        Containing{"never trained on"});

  CHECK(fixture.run(command + " --force --per-source 5").stderr_text == Containing{"has 5 and 5"});
  fixture.run_shell("truncate -s 99 data/fake/*[135]");
  CHECK(fixture.run(command + " --force").stderr_text == Containing{"has 36 and 1"});
  CHECK(read_text_file(fixture / "refitted") == before);
}

TEST_CASE("explain writes a page or an image, also if there is no score") {
  const CliFixture fixture;
  fixture.write("<b>.png", read_text_file(fixture / "a.png"));
  REQUIRE(fixture.run("explain '<b>.png' --model model --out a.html --map-views 2").exit_status ==
          0);
  const std::string page = read_text_file(fixture / "a.html");
  check_page(page);
  for (const char* substring : {"&#60;b&#62;.png", "not a map of edits", "Poor texture",
                                "Fingerprint", "Reason: ", "mean over the views"})
    CHECK(page == Containing{substring});

  fixture.write("dot.png", encode_png(make_random_image(1, 9, 0, /*has_alpha=*/true)));
  for (const std::string name : {"a.png", "dot.png"}) {
    REQUIRE(
        fixture.run("explain " + name + " --model model --out why.png --map-views 1").exit_status ==
        0);
    CHECK(read_image(fixture / "why.png").image.width() == 1020);
  }
  REQUIRE(fixture.run("explain dot.png --model model --out a.html").exit_status == 0);
  CHECK(read_text_file(fixture / "a.html") == Containing{"too small"});
}

TEST_CASE("the gallery is sorted by logit, and audit prints JSON") {
  const LabelledFixture fixture;
  fixture.write("data/progan/0_real/empty.png", "");
  CHECK(fixture.detect("data --report g.html").stdout_text == fixture.detect("data").stdout_text);
  const std::string page = read_text_file(fixture / "g.html");
  check_page(page);
  size_t offset = 0;
  for (int i = 11; i >= 0; --i) offset = page.find("&#62;" + std::to_string(i) + "<", offset);
  CHECK(page.find("the file is empty", offset) != page.npos);

  const ProcessResult audit = fixture.run("audit data --format json");
  CHECK(audit.exit_status == 1);
  fixture.write("both/train/real/a", read_text_file(fixture / "a.png"));
  fixture.write("both/real/a", read_text_file(fixture / "a.png"));
  CHECK(fixture.run("audit both").stdout_text == Containing{"2 identical, within a split"});
  const std::string jpeg = encode_jpeg(make_random_image(96, 256, 0), 90);
  fixture.write("both/real/short.jpg", jpeg.substr(0, jpeg.size() - 200));
  CHECK(fixture.run("audit both").stdout_text == Containing{"Damaged but readable files: 1"});
  const ProcessResult damaged = fixture.run("audit both --format json");
  CHECK(damaged.exit_status == 0);
  CHECK(Json::parse(damaged.stdout_text)["damaged"].at(0)["path"] == "both/real/short.jpg");
  CHECK(Json::parse(audit.stdout_text)["unreadable"].at(0)["reason"] == "the file is empty");
}

TEST_CASE("usage errors stop before any work, and no input is overwritten") {
  const CliFixture fixture;
  fixture.write("list.csv", "path,label\na.png,0\n");
  const std::string before = fixture.run_shell("cksum model a.png list.csv").stdout_text;
  for (const auto& [command, message] : std::vector<std::pair<std::string, std::string>>{
           {"eval", "--data, or --from"},
           {"eval --from list.csv --distort blur:1", "requires --data"},
           {"eval --from x=list.csv --report list.csv", "same file as input"},
           {"eval --model model --data list.csv --scores ./list.csv", "same file as input"},
           {"eval --model model --data list.csv --scores a.png --force", "same file as input"},
           {"eval --model model --data list.csv --scores x --report x", "another output"},
           {"eval --model model --data list.csv --report no/x", "does not exist"},
           {"eval --model model --data list.csv --split test", "no image is marked"},
           {"calibrate --model model --data list.csv --out model --force", "same file as input"},
           {"calibrate --model model --data list.csv --out x", "both real and generated"},
           {"calibrate --model model --data list.csv --out x --false-alarm-rate 5", "such as 0.01"},
           {"explain a.png --model model --out a.png", "same file as input"},
           {"explain other.png --model model --out a.png", "--force"},
           {"eval --model model --data . --scores list.csv", "--force"},
           {"eval --from list.csv --report model", "--force"},
           {"eval --from list.csv --report /dev/null", "not a regular file"},
           {"detect a.png --model model --report list.csv", "--force"},
           {"explain a.png --model model --out a.txt", ".html"},
           {"detect . --model model --report a.png --force", "same file as input"}}) {
    const ProcessResult result = fixture.run(command);
    CHECK(result.exit_status == 2);
    CHECK(result.stderr_text == Containing{message});
  }
  CHECK(fixture.run_shell("cksum model a.png list.csv").stdout_text == before);
}

}  // namespace
}  // namespace patchcraft::tests
