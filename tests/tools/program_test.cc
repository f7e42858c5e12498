// detect, smash, convert, verify and the help texts, through the command line.
#include <algorithm>

#include "patchcraft/training/checkpoint.h"
#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("detect gives a record for each input in order, and continues after an unreadable one") {
  const CliFixture fixture;
  fixture.write("empty.jpg", "");
  const ProcessResult result = fixture.detect("empty.jpg a.png absent.png");
  CHECK(result.exit_status == 1);
  CHECK(result.stderr_text.empty());
  const std::vector<Json> records = result.parse_records();
  REQUIRE(records.size() == 3);
  const std::string hash = load_model(fixture / "model").compute_hash();
  CHECK(records[0] == Json{{"path", "empty.jpg"},
                           {"verdict", "error"},
                           {"logit", nullptr},
                           {"spread", nullptr},
                           {"probability", nullptr},
                           {"reason", "the file is empty"},
                           {"width", nullptr},
                           {"height", nullptr},
                           {"format", nullptr},
                           {"model", hash},
                           {"reason_code", "unreadable"},
                           {"orientation", nullptr},
                           {"region_x", nullptr},
                           {"region_y", nullptr},
                           {"region_width", nullptr},
                           {"region_height", nullptr},
                           {"views", nullptr},
                           {"declared_source", nullptr}});
  CHECK(records[1]["width"] == 130);
  CHECK(records[1]["height"] == 100);
  CHECK(records[1]["format"] == "png");
  CHECK(records[1]["spread"] > 0);
  CHECK(records[2]["reason"] == "No such file or directory");
  CHECK(fixture.detect("a.png").exit_status == 0);
  CHECK(fixture.detect("a.png --max-pixels 12999").stdout_text == Containing{"over the limit"});
}

TEST_CASE("an image gets the same bits whatever its name, the other inputs and the thread count") {
  const CliFixture fixture;
  for (int i = 0; i < 9; ++i) {
    fixture.write("many/" + std::to_string(i) + ".jpg",
                  encode_png(make_random_image(130, 100, i % 3)));
  }
  fixture.write("list", "many\n");
  for (const std::string kernels : {" --kernels tuned", " --kernels reference"}) {
    const ProcessResult one_thread = fixture.detect("many --threads 1 --views 1" + kernels);
    CHECK(fixture.detect("- <list --threads 4 --views 1" + kernels).stdout_text ==
          one_thread.stdout_text);
    const Json single_logit =
        fixture.detect("a.png --threads 3 --views 1" + kernels).parse_records().at(0)["logit"];
    CHECK(one_thread.parse_records().at(6)["logit"] == single_logit);
    CHECK(one_thread.parse_records().at(7)["logit"] != single_logit);
  }
}

TEST_CASE("without --model the built-in one scores, and it can be saved and fine-tuned") {
  const CliFixture fixture;
  const Model model = load_built_in_model();
  const Json record = fixture.run("detect a.png --views 1 --format jsonl").parse_records().at(0);
  CHECK(record["model"] == model.compute_hash());
  CHECK(record["probability"].is_number());
  REQUIRE(fixture.run("smash a.png --out .").exit_status == 0);
  CHECK(record["logit"] ==
        model.network->compute_logit({}, make_view(read_image(fixture / "mosaic.png").image)));

  REQUIRE(fixture.run("convert built-in copy.safetensors").exit_status == 0);
  CHECK(load_model(fixture / "copy.safetensors").compute_hash() == model.compute_hash());
  CHECK(fs::file_size(fixture / "copy.safetensors") < 1'000'000);
  const Checkpoint start = create_initial_checkpoint({}, "built-in");
  CHECK(start.recipe->settings.name == "robust");
  CHECK_FALSE(start.model.calibration);
}

TEST_CASE("detect with one view scores exactly the mosaics that smash writes") {
  const CliFixture fixture;
  REQUIRE(fixture.run("smash a.png --out new/directory --seed 010 --model model").exit_status == 0);
  View view = make_view(read_image(fixture / "new/directory/poor.png").image);
  view.inputs.push_back(read_image(fixture / "new/directory/rich.png").image);
  const double logit = load_model(fixture / "model").network->compute_logit({}, view);
  CHECK(fixture.detect("a.png --views 1 --seed 10").parse_records().at(0)["logit"] == logit);

  REQUIRE(fixture.run("smash a.png --out .").exit_status == 0);
  const std::string csv = read_text_file(fixture / "patches.csv");
  CHECK(csv.starts_with("x,y,diversity\n"));
  CHECK(std::ranges::count(csv, '\n') == 193);
  CHECK(fixture.run("smash rich.png --out .").stderr_text == Containing{"same file as input"});
}

TEST_CASE("file names are escaped in every format") {
  const CliFixture fixture;
  fixture.write("=1,\"\x1b\xff.png", read_text_file(fixture / "a.png"));
  CHECK(fixture.detect("=1*").parse_records().at(0)["path"] == "=1,\"\x1b\xef\xbf\xbd.png");
  CHECK(fixture.run("detect =1* --model model").stdout_text ==
        Containing{R"("=1,\"\u{1b}\x{ff}.png")"});
  CHECK(fixture.run("detect =1* --model model --format csv").stdout_text ==
        Containing{"path,verdict,logit,spread,probability,reason,width,height,format,model,"
                   "reason_code,orientation,region_x,region_y,region_width,region_height,views,"
                   "declared_source\n"
                   "\"./=1,\"\"\x1b\xff.png\","});
}

TEST_CASE("a path that looks like a list or an option is not interpreted") {
  const CliFixture fixture;
  for (const std::string name : {"[a.png]", "[x,y]", "-b.png", "two\nlines"}) {
    fixture.write(name, read_text_file(fixture / "a.png"));
    fixture.write("list", name + '\0');
    for (const std::string& arguments :
         {"a.png -- '" + name + "'", std::string("a.png - --null <list")}) {
      const ProcessResult result = fixture.detect("--views 1 " + arguments);
      CHECK(result.exit_status == 0);
      CHECK(result.parse_records().at(1)["path"] == name);
    }
  }
  CHECK(fixture.detect("'[a.png]'").parse_records().at(0)["path"] == "[a.png]");
}

TEST_CASE("a calibrated model prints a probability") {
  const CliFixture fixture;
  Model model = load_model(fixture / "model");
  model.calibration = {.scale = 0, .offset = 0, .lower_threshold = -1000, .upper_threshold = -999};
  fixture.write("model", serialize_model(model));
  CHECK(fixture.detect("a.png").parse_records().at(0)["probability"] == 0.5);
  CHECK(fixture.run("detect a.png --model model").stdout_text == Containing{" 0.50 "});
}

TEST_CASE("convert keeps the model, and replaces no other file without --force") {
  const CliFixture fixture;
  const std::string hash = load_model(fixture / "model").compute_hash();
  CHECK(fixture.run("convert model copy.safetensors").stdout_text == Containing{hash});
  CHECK(fixture.run("convert model copy.safetensors").exit_status == 0);
  CHECK(fixture.run("info copy.safetensors").stdout_text == Containing{hash});
  CHECK(fixture.run("convert model copy.pth").exit_status == 2);
  CHECK(fixture.run("convert model a.png").stderr_text == Containing{"--force"});
  CHECK(read_image(fixture / "a.png").format == "png");
  CHECK(fixture.run("convert model a.png --force").exit_status == 0);
}

TEST_CASE("verify names the fused layers, and fails when one weight is changed") {
  const CliFixture fixture;
  const ProcessResult matching_result = fixture.run("verify --model model --reference reference");
  CHECK(matching_result.exit_status == 0);
  CHECK(matching_result.stdout_text == Containing{"not compared: fused"});

  const Model model = load_model(fixture / "model");
  model.network->state_dict().at("group4.0.weight").mutable_values<float>()[100] += 0.1F;
  fixture.write("model", serialize_model(model));
  const ProcessResult changed_result =
      fixture.run("verify --model model --reference reference --kernels reference");
  CHECK(changed_result.exit_status == 1);
  CHECK(changed_result.stdout_text.ends_with("FAILED at group4.0\n"));
}

TEST_CASE("info lists a model's layers with their strides, shapes and parameter counts") {
  const std::string text = CliFixture().run("info built-in").stdout_text;
  const auto find_row = [&](const std::string& layer_name) {
    const size_t begin = text.find("\n" + layer_name + " ") + 1;
    return text.substr(begin, text.find('\n', begin) - begin);
  };
  CHECK(find_row("pool2") == Containing{"stride=2"});
  CHECK(find_row("pool2") == Containing{"[1, 32, 32, 32]"});
  CHECK(find_row("group4.0") == Containing{"[64, 32, 3, 3]"});
  CHECK(find_row("group4.0").ends_with(" 18496"));
  CHECK(find_row("total").ends_with(" 220865"));
}

TEST_CASE("help, info and bench describe the program") {
  const CliFixture fixture;
  for (const std::string command : {"detect", "explain", "train", "eval", "refit", "calibrate",
                                    "audit", "smash", "convert", "info", "verify", "bench"}) {
    const ProcessResult help = fixture.run(command + " --help");
    CHECK(help.exit_status == 0);
    CHECK(help.stdout_text == Containing{"  patchcraft " + command});
  }
  CHECK(fixture.run("--help").stdout_text == Containing{"Examples:"});
  CHECK(fixture.run("info").stdout_text == Containing{"jpeg png"});
  CHECK(fixture.run("bench a.png --model model --seconds 0").stdout_text ==
        Containing{"read and decode"});
}

TEST_CASE("a usage error or a fatal error has status 2 and a message") {
  const CliFixture fixture;
  const std::pair<const char*, const char*> cases[] = {
      {"", "Usage"},
      {"frobnicate", "frobnicate"},
      {"detect a.png --model a.png", "neither a safetensors file"},
      {"detect a.png --model model --views 0", "from 1 to 256"},
      {"detect a.png --model model --seed -1", "expected an integer"},
      {"detect a.png --model model --format xml", "xml"},
      {"detect a.png --model ''", "--model: the value is empty"},
      {"detect a.png --views 1 --views 2", "--views"},
      {"bench --seconds 1s", "expected a number from 0 to 3600"},
      {"smash a.png", "--out is required"},
      {"detect a.png --model model --device cuda", "--device cpu"},
      {"detect a.png --model model --precision bf16", "f32"},
      {"detect a.png --model model >/dev/full", "No space left"},
      {"detect - --model model <.", "standard input"},
      {"smash model --out .", "not an image"},
      {"smash a.png --out a.png/directory", "cannot write"}};
  for (const auto& [arguments, message] : cases) {
    const ProcessResult result =
        fixture.run_shell(std::string("CUDA_VISIBLE_DEVICES= ./patchcraft ") + arguments);
    CHECK(result.exit_status == 2);
    CHECK(result.stderr_text == Containing{message});
  }
}

}  // namespace
}  // namespace patchcraft::tests
