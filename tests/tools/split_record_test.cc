// No held-out image is trained on, and no training image is measured, under any file name.
#include "data/dataset/split_record.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>

#include "base/text.h"
#include "data/image/distortions.h"
#include "patchcraft/training/training_split.h"
#include "tests/tools/training_fixture.h"

namespace patchcraft::tests {
namespace {

using Paths = std::set<std::string>;

class SplitFixture : public TrainingFixture {
 public:
  SplitFixture() {
    REQUIRE(train("--out run --steps 1 --seed 3 --holdout 0.2 --threads 1").exit_status == 0);
  }

  SplitFile read_run_split() const {
    const std::string model_path = *this / "run/model.safetensors";
    return read_split_files(load_model(model_path).provenance, model_path).at(0);
  }

  // The file names, which are unique across the classes.
  Paths list_recorded_files(Split split) const {
    Paths names;
    for (const SplitRow& row : parse_split_file(read_run_split())) {
      if (row.split == split) names.insert(fs::path(row.path).filename());
    }
    return names;
  }

  Paths list_evaluated_files(const std::string& arguments) const {
    const ProcessResult result =
        run("eval --bootstrap 0 --threads 1 --scores scores.csv " + arguments);
    REQUIRE_MESSAGE(result.exit_status == 0, result.stderr_text);
    Paths names;
    for (const std::string& line : split_and_trim(read_text_file(*this / "scores.csv"), '\n')) {
      if (line.contains(".png")) names.insert(fs::path(split_and_trim(line, ',').at(0)).filename());
    }
    return names;
  }
};

// A crop of a smooth scene, shifted by `offset` pixels.
Image make_frame(uint64_t scene_seed, int64_t offset) {
  const Image scene = resize_image(make_random_image(6, 6, scene_seed), 72, 72);
  Image frame(64, 64);
  fill_pixels(frame, [&](int64_t x, int64_t y, int64_t channel) {
    return scene.pixel(y, x + offset)[channel];
  });
  return frame;
}

TEST_CASE("property: a holdout has whole groups of near-duplicates, whatever their names") {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const TemporaryDirectory directory;
    std::map<std::string, int> scene_indices;  // By path.
    for (int scene = 0; scene < 12; ++scene) {
      for (int64_t offset = random.sample_uniform_int(4); offset >= 0; --offset) {
        const Image frame = make_frame(100 * seed + scene, offset);
        // A scene may have images in both classes, as a photograph and its reconstruction do.
        const bool generated = scene < 2 ? offset % 2 == 1 : scene % 2 == 1;
        const std::string path =
            std::format("{}/{}", generated ? "fake" : "real", random.generate_u64());
        directory.write(
            path, random.sample_uniform_int(2) == 0 ? encode_png(frame) : encode_jpeg(frame, 80));
        scene_indices[path] = scene;
      }
    }
    const TrainingData data = split_for_training({directory.path(), "", 0.3, seed});
    CHECK(data.train.size() + data.validation.size() == std::ssize(scene_indices));
    std::set<int> held_out_scenes;
    for (const Sample& sample : data.validation.samples)
      held_out_scenes.insert(scene_indices.at(sample.path));
    for (const Sample& sample : data.train.samples)
      CHECK_FALSE(held_out_scenes.contains(scene_indices.at(sample.path)));
    CHECK(held_out_scenes.size() <= 7);
  }
}

TEST_CASE("a class that is one group of near-duplicates cannot give a holdout") {
  const TemporaryDirectory directory;
  for (int index = 0; index < 3; ++index) {
    directory.write(std::format("real/{}.png", index), encode_png(make_frame(0, index)));
    directory.write(std::format("fake/{}.png", index), encode_png(make_frame(1 + index, 0)));
  }
  CHECK(get_error_message([&] { split_for_training({directory.path(), "", 0.1, 0}); }) ==
        Containing{"no real images to validate on"});
}

TEST_CASE("copies of validation and test images are not trained on") {
  const TrainingFixture fixture;
  fixture.write("other/real/a.png", read_text_file(fixture / "data/real/0.png"));
  fixture.write("other/fake/b.png", read_text_file(fixture / "data/fake/1.png"));
  fixture.write("data/test/real/c.png", read_text_file(fixture / "data/real/2.png"));
  const TrainingData data = split_for_training({fixture / "data", fixture / "other", 0.1, 0});
  CHECK(data.train.count_class(false) == 8);
  CHECK(data.train.count_class(true) == 9);
  fs::copy(fixture / "other", fixture / "copy", fs::copy_options::recursive);
  CHECK(get_error_message([&] {
          split_for_training({fixture / "copy", fixture / "other", 0.1, 0});
        }) == Containing{"validation or test images too"});
}

TEST_CASE("a split file round-trips any path, and an edit is detected") {
  const Dataset dataset{"",
                        {{.path = "a\tb\n\xff.png",
                          .generated = true,
                          .split = Split::train,
                          .source = 7,
                          .digest = {~uint64_t{0}, 2}}}};
  SplitFile file = record_split({dataset});
  const std::vector<SplitRow> rows = parse_split_file(file);
  REQUIRE(rows.size() == 1);
  CHECK(rows[0].path == escape_for_terminal(dataset.samples[0].path));
  CHECK(serialize_split(rows).text == file.text);
  CHECK(find_split_file_names("split-1.tsv (" + file.name + ") split-") == std::vector{file.name});
  file.text.replace(file.text.find("train"), 5, "val");
  CHECK(get_error_message([&] { parse_split_file(file); }) == Containing{"damaged"});
}

TEST_CASE(
    "eval and calibrate leave out the model's training images, unless --split asks for them") {
  const SplitFixture fixture;
  const Paths holdout = fixture.list_recorded_files(Split::validation);
  REQUIRE(holdout.size() == 4);
  fs::create_directories(fixture / "copy");
  fs::copy(fixture / "data", fixture / "copy/test", fs::copy_options::recursive);
  const std::string model = " --model run/model.safetensors";
  CHECK(fixture.list_evaluated_files("--data copy" + model) == holdout);
  CHECK(fixture.list_evaluated_files("--data data --split holdout" + model) == holdout);
  CHECK(fixture.list_evaluated_files("--data data --split train" + model) ==
        fixture.list_recorded_files(Split::train));
  CHECK(fixture.list_evaluated_files("--data data --split all" + model).size() == 20);
  for (const std::string& name : holdout) {
    for (const char* directory : {"copy/test/real/", "copy/test/fake/"})
      fs::remove(fixture / directory + name);
  }
  CHECK(fixture.run("calibrate --data copy --out out" + model).stderr_text ==
        Containing{"trained on all"});

  fs::copy(fixture / "run/model.safetensors", fixture / "detached");
  CHECK(fixture.run("eval --data data --split holdout --model detached").stderr_text ==
        Containing{fixture.read_run_split().name});
  REQUIRE(fixture.run("convert run/model.safetensors copy/converted").exit_status == 0);
  CHECK(fixture.list_evaluated_files("--data data --model copy/converted") == holdout);
}

TEST_CASE("fine-tuning validates on no image that the initial model was trained on") {
  const SplitFixture fixture;
  const Paths holdout = fixture.list_recorded_files(Split::validation);
  const std::string flags = "--init run/model.safetensors --steps 1 --threads 1 --seed 8 ";
  fixture.write("data/real/added.png", encode_png(make_random_image(40, 40, 99)));
  REQUIRE(fixture.train(flags + "--out tuned").exit_status == 0);
  const Paths tuned_holdout =
      fixture.list_evaluated_files("--data data --model tuned/model.safetensors");
  CHECK(tuned_holdout.size() == 2);
  CHECK(std::ranges::includes(holdout, tuned_holdout));

  fixture.write("new/real/a.png", encode_png(make_random_image(40, 40, 100)));
  fixture.write("new/fake/b.png", encode_png(make_random_image(40, 40, 101)));
  CHECK(fixture.run("train --data new --val data --batch 2 --out other " + flags).stdout_text ==
        Containing{"left out 16 validation images"});
}

TEST_CASE("--holdout with --init is an error unless the reused holdout has that size") {
  const SplitFixture fixture;
  const std::string flags = "--init run/model.safetensors --steps 1 --out tuned --holdout ";
  for (const std::string fraction : {"0.5", "0.1"}) {
    const ProcessResult result = fixture.train(flags + fraction);
    CHECK(result.exit_status == 2);
    CHECK(result.stderr_text == Containing{"but the holdout has 4"});
  }
  CHECK(fixture.train(flags + "0.2").stdout_text ==
        Containing{"2 real and 2 generated images from the initial model's holdout"});

  // With a new image, the holdout is selected again, and a smaller fraction is attainable.
  fixture.write("data/real/added.png", encode_png(make_random_image(40, 40, 99)));
  CHECK(fixture.train(flags + "0.5 --force").stderr_text == Containing{"but the holdout has 5"});
  CHECK(fixture.train(flags + "0.1 --force").stdout_text ==
        Containing{"validating on 1 real and 1 generated"});
}

TEST_CASE("--force deletes the replaced run's split file, unless another model names it") {
  const SplitFixture fixture;
  const auto replace_run = [&](int seed) {
    REQUIRE(fixture.train(std::format("--out run --force --steps 1 --seed {}", seed)).exit_status ==
            0);
    return fixture / "run/" + fixture.read_run_split().name;
  };
  const std::string first_path = fixture / "run/" + fixture.read_run_split().name;
  const std::string second_path = replace_run(4);
  CHECK_FALSE(fs::exists(first_path));
  CHECK(replace_run(4) == second_path);
  CHECK(fs::exists(second_path));

  fs::copy(fixture / "run/model.safetensors", fixture / "run/copy");
  REQUIRE(replace_run(5) != second_path);
  CHECK(fs::exists(second_path));
}

TEST_CASE("fine-tuning a version 1 model validates on that model's holdout") {
  const SplitFixture fixture;
  Model model = load_model(fixture / "run/model.safetensors");
  model.provenance = "trained from scratch";
  fixture.write("v1.safetensors", serialize_model(model));
  const std::string flags = "--init v1.safetensors --out tuned --resume --threads 1 --steps ";
  REQUIRE(fixture.train(flags + "1").exit_status == 0);
  CHECK(fixture.list_evaluated_files("--data data --model tuned/model.safetensors") ==
        fixture.list_evaluated_files("--data data --split holdout --model v1.safetensors"));

  const std::string provenance = load_model(fixture / "tuned/model.safetensors").provenance;
  REQUIRE(fs::remove(fixture / "tuned/" + find_split_file_names(provenance).at(0)));
  CHECK(fixture.train(flags + "2").stdout_text == Containing{"finished after 2 steps"});
}

TEST_CASE("--split holdout does not need the split file of the initial model") {
  const SplitFixture fixture;
  fs::copy(fixture / "run/model.safetensors", fixture / "detached");
  REQUIRE(fixture.train("--init detached --out tuned --steps 1 --threads 1").exit_status == 0);
  const std::string flags = "--data data --model tuned/model.safetensors";
  CHECK(fixture.list_evaluated_files(flags + " --split holdout") ==
        fixture.list_evaluated_files(flags));
}

TEST_CASE("--resume compares content, and names the files that differ") {
  const SplitFixture fixture;
  fs::copy(fixture / "run", fixture / "unchanged");
  REQUIRE(fixture.train("--out unchanged --resume --steps 4 --threads 1").exit_status == 0);

  const std::string original = read_text_file(fixture / "data/real/0.png");
  const fs::file_time_type modified = fs::last_write_time(fixture / "data/real/0.png");
  fixture.write("data/real/0.png", original.substr(0, original.size() - 1) + "x");
  fs::last_write_time(fixture / "data/real/0.png", modified);
  fs::rename(fixture / "data/fake/1.png", fixture / "moved.png");
  fixture.write("data/fake/added.png", encode_png(make_random_image(40, 40, 99)));
  const ProcessResult refused = fixture.train("--out run --resume --steps 4");
  CHECK(refused.exit_status == 2);
  CHECK(refused.stderr_text == Containing{"1 changed: data/real/0.png"});
  CHECK(refused.stderr_text == Containing{"1 missing: data/fake/1.png"});
  CHECK(refused.stderr_text == Containing{"1 new: data/fake/added.png"});

  fixture.write("data/real/0.png", original);
  fs::remove(fixture / "data/fake/added.png");
  fs::rename(fixture / "moved.png", fixture / "data/fake/renamed.png");
  REQUIRE(fixture.train("--out run --resume --steps 4 --threads 1").exit_status == 0);
  CHECK(fixture.has_same_file("run", "unchanged", "checkpoint.safetensors"));
}

TEST_CASE("--resume needs neither a file that was unreadable nor the split file") {
  const TrainingFixture fixture;
  fixture.write("data/real/corrupt.png", "not an image");
  const std::string flags = "--out run --resume --threads 1 --steps ";
  REQUIRE(fixture.train(flags + "5").stderr_text == Containing{"corrupt.png"});
  const std::string provenance = load_model(fixture / "run/model.safetensors").provenance;
  const std::string split_path = fixture / "run/" + find_split_file_names(provenance).at(0);
  fs::remove(split_path);
  CHECK(fixture.train(flags + "6").stdout_text == Containing{"finished after 6 steps"});
  CHECK(fs::exists(split_path));
  fs::remove(fixture / "data/real/corrupt.png");
  CHECK(fixture.train(flags + "7").stdout_text == Containing{"finished after 7 steps"});
}

TEST_CASE("--split holdout gives a version 1 model the images that it was validated on") {
  const CliFixture fixture;
  fs::copy("tests/fixtures/golden", fixture.path(), fs::copy_options::recursive);
  fixture.run(
      "eval --data data --split holdout --seed 5 --bootstrap 0 --scores scores.csv "
      "--model paper/checkpoint.safetensors");
  const Dataset expected =
      split_for_training({fixture / "data", "", 0.1, 5, {}, /*uses_v1_rules=*/true}).validation;
  const std::string scores = read_text_file(fixture / "scores.csv");
  CHECK(std::ranges::count(scores, '\n') == expected.size() + 1);
  for (const Sample& sample : expected.samples) CHECK(scores == Containing{sample.path});
}

}  // namespace
}  // namespace patchcraft::tests
