// train loses no file, stops on a signal, and does not report a useless model as a success.
#include <algorithm>
#include <format>

#include "patchcraft/training/checkpoint.h"
#include "patchcraft/training/trainer.h"
#include "patchcraft/training/validation.h"
#include "tests/tools/training_fixture.h"

namespace patchcraft::tests {
namespace {

const RecipeOptions kRobustRecipe = {{"recipe", "robust"}, {"patch", "8"},
                                     {"mosaic", "16"},     {"batch", "4"},
                                     {"pool", "4"},        {"patches-per-image", "1"},
                                     {"steps", "12"},      {"validation-steps", "4"}};
const RecipeOptions kPaperRecipe = {{"recipe", "paper"}, {"patch", "8"},
                                    {"mosaic", "16"},    {"batch", "4"},
                                    {"steps", "12"},     {"validation-steps", "4"}};

void write_noise_images(const TrainingFixture& fixture, const std::string& directory, int count,
                        int first_seed) {
  for (int seed = first_seed; seed < first_seed + count; ++seed)
    fixture.write(std::format("{}/{}.png", directory, seed),
                  encode_png(make_random_image(16, 16, seed)));
}

void train_in_process(
    const TrainingJob& job,
    const std::function<void(const StepReport&)>& on_step = [](const auto&) {}) {
  const std::atomic<bool> stop = false;
  patchcraft::train(job, {.stop_requested = stop, .on_step = on_step});
}

std::vector<std::string> read_run_files(const TrainingFixture& fixture) {
  std::vector<std::string> contents;
  for (const char* name :
       {"model.safetensors", "checkpoint.safetensors", "log.jsonl", "report.html"})
    contents.push_back(read_text_file(fixture / "run/" + name));
  return contents;
}

TEST_CASE("train --force keeps the earlier run until the new one has a checkpoint") {
  const TrainingFixture fixture;
  REQUIRE(fixture.train("--out run --steps 1").exit_status == 0);
  const std::vector<std::string> expected = read_run_files(fixture);
  for (const int block_count : {0, 1, 500}) {
    CHECK(fixture
              .run_shell(std::format("ulimit -f {}; {} >/dev/null", block_count,
                                     TrainingFixture::make_command("--out run --force --steps 2")))
              .exit_status == 2);
    CHECK(read_run_files(fixture) == expected);
  }
  for (const std::string name : {"model", "checkpoint"}) {
    CHECK(fixture.train("--out run --force --init run/" + name + ".safetensors").stderr_text ==
          Containing{"same file as input"});
  }
  CHECK(read_run_files(fixture) == expected);

  fs::permissions(fixture / "run/model.safetensors", fs::perms::owner_read);
  CHECK(fixture.train("--out run --force --steps 2").stderr_text == Containing{"write-protected"});
  fs::permissions(fixture / "run/model.safetensors", fs::perms::owner_write, fs::perm_options::add);
  CHECK(fixture.train("--out run --force --steps 2").exit_status == 0);
  CHECK(fixture.read_log("run").size() == 3);
  CHECK(fs::status(fixture / "run/model.safetensors").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a signal stops train while it waits for an image") {
  const TrainingFixture fixture;
  REQUIRE(fixture.train("--out run --steps 1").exit_status == 0);
  const std::vector<std::string> expected = read_run_files(fixture);
  fixture.write("list.csv",
                "path,label,split\ndata/real/0.png,0,train\ndata/fake/1.png,1,train\nfifo,1,train\n"
                "data/real/2.png,0,val\ndata/fake/3.png,1,val\n");
  REQUIRE(fixture.run_shell("mkfifo fifo").exit_status == 0);
  for (const std::string output : {"run --force", "new"}) {
    const ProcessResult result = fixture.run_shell(
        "./patchcraft train --data list.csv --recipe paper --patch 8 --mosaic 16 --out " + output +
        " & exec 3>fifo; kill -TERM $!; wait $!");
    CHECK(result.exit_status == 128 + 15);
    CHECK(result.stdout_text == Containing{output == "new" ? "stopped and saved after step 0"
                                                           : "the earlier run is unchanged"});
  }
  CHECK(read_run_files(fixture) == expected);
  CHECK(load_checkpoint(fixture / "new/checkpoint.safetensors").schedule.step == 0);
}

TEST_CASE("--save-batches replaces earlier batches, and any other file only with --force") {
  const TrainingFixture fixture;
  REQUIRE(fixture.train("--out a --steps 1 --save-batches batches").exit_status == 0);
  CHECK(fixture.train("--out b --steps 1 --save-batches batches").exit_status == 0);
  fixture.write("batches/000001.safetensors", read_text_file(fixture / "model"));
  CHECK(fixture.train("--out c --steps 1 --save-batches batches").stderr_text ==
        Containing{"--force"});
  CHECK(read_text_file(fixture / "batches/000001.safetensors") ==
        read_text_file(fixture / "model"));
  CHECK(fixture.train("--out c --steps 1 --save-batches batches --force").exit_status == 0);
}

TEST_CASE("--resume restores a deleted model, or selects one again") {
  const TrainingFixture fixture;
  const std::string model_path = fixture / "run/model.safetensors";
  REQUIRE(fixture.train("--out run --steps 1").exit_status == 0);
  const std::string expected = read_text_file(model_path);
  fs::remove(model_path);
  CHECK(fixture.train("--out run --resume").exit_status == 0);
  CHECK(read_text_file(model_path) == expected);

  Checkpoint state = load_checkpoint(fixture / "run/checkpoint.safetensors");
  state.schedule.best_score = {1, 0};  // No later validation improves on it.
  fixture.write("run/checkpoint.safetensors", serialize_checkpoint(state));
  REQUIRE(fixture.train("--out run --resume --steps 2").stdout_text ==
          Containing{"is from step 1,"});
  fs::remove(model_path);
  CHECK(fixture.train("--out run --resume").stdout_text == Containing{"is from step 2,"});
  CHECK(load_model(model_path).compute_hash() ==
        load_model(fixture / "run/checkpoint.safetensors").compute_hash());
}

TEST_CASE("a constant prediction scores 50 %, and gives exit status 1 after a full epoch") {
  const TrainingFixture fixture;
  write_noise_images(fixture, "unbalanced/real", 45, 100);
  write_noise_images(fixture, "unbalanced/fake", 15, 200);
  Model model = make_random_model({8, 16});
  Tensor bias = model.network->parameters().at("fc2.bias");
  bias.mutable_values<float>()[0] = -1000;
  fixture.write("constant", serialize_model(model));
  const std::string flags = "--val unbalanced --init constant --lr 0 --out run ";
  const ProcessResult short_run = fixture.train(flags + "--steps 1");
  CHECK(short_run.exit_status == 0);
  CHECK(short_run.stdout_text ==
        Containing{"50.0 % on 45 real and 15 generated images is no better than chance"});
  CHECK(fixture.train(flags + "--resume --steps 5").exit_status == 1);
}

TEST_CASE("the comparison with chance depends on the number of validation images") {
  CHECK(compare_with_chance(0.6, 100, 100).warning.empty());
  CHECK(compare_with_chance(0.55, 100, 100).is_conclusive);
  CHECK(compare_with_chance(0.6, 10, 10).warning == Containing{"too few"});
  CHECK_FALSE(compare_with_chance(0.6, 10, 10).is_conclusive);
  CHECK(compare_with_chance(0, 5, 5).warning == Containing{"swapped"});
  CHECK(compare_with_chance(0, 5, 5).is_conclusive);
  CHECK_FALSE(compare_with_chance(0, 1, 1).is_conclusive);
}

TEST_CASE("unreadable files do not unbalance the classes of the recipe robust") {
  const TrainingFixture fixture;
  for (int index = 0; index < 30; ++index)
    fixture.write(std::format("data/fake/pointer{}.png", index), std::format("no image {}", index));
  train_in_process({.data_path = fixture / "data",
                    .output_directory = fixture / "run",
                    .overrides = kRobustRecipe,
                    .batch_directory = fixture / "batches"});
  for (int step = 1; step <= 12; ++step) {
    const WeightFile batch =
        read_weight_file(fixture / std::format("batches/{:06}.safetensors", step));
    CHECK(std::ranges::count(to_vector(batch.tensors.at("labels")), 1) == 2);
  }
}

TEST_CASE("train stops if a class becomes unreadable, keeps its model, and resumes afterwards") {
  for (const RecipeOptions& recipe : {kRobustRecipe, kPaperRecipe}) {
    for (const std::string directory : {"data/fake", "other/real"}) {
      INFO(recipe.at("recipe"), " ", directory);
      const TrainingFixture fixture;
      write_noise_images(fixture, "other/real", 2, 100);
      write_noise_images(fixture, "other/fake", 2, 200);
      const TrainingJob job{.data_path = fixture / "data",
                            .validation_path = fixture / "other",
                            .output_directory = fixture / "run",
                            .overrides = recipe,
                            .resume = true};
      std::string expected_model;
      const auto move_directory = [&](const StepReport& report) {
        if (report.step != 6) return;
        expected_model = read_text_file(fixture / "run/model.safetensors");
        fs::rename(fixture / directory, fixture / "unmounted");
      };
      CHECK(get_error_message([&] { train_in_process(job, move_directory); }) ==
            Containing{directory == "data/fake" ? "none of the generated images to train on"
                                                : "none of the real images to validate on"});
      if (directory == "other/real")
        CHECK(read_text_file(fixture / "run/model.safetensors") == expected_model);
      fs::rename(fixture / "unmounted", fixture / directory);
      CHECK(get_error_message([&] { train_in_process(job); }) == "no error");
    }
  }
}

}  // namespace
}  // namespace patchcraft::tests
