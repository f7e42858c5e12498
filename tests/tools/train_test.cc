// `patchcraft train`, and the example programs.
#include "patchcraft/training/checkpoint.h"
#include "patchcraft/training/trainer.h"
#include "tests/tools/training_fixture.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("train learns, reports its data, and writes a model that detect loads without flags") {
  const TrainingFixture fixture;
  const ProcessResult result =
      fixture.train("--out run --steps 150 --min-lr 1e-3 --ablation no-contrast");
  CHECK(result.exit_status == 0);
  CHECK(result.stdout_text == Containing{"training on 9 real and 9 generated images"});
  CHECK(result.stdout_text == Containing{"finished after 150 steps"});
  const std::vector<Json> log = fixture.read_log("run");
  CHECK(log.back()["validation_accuracy"] == 1);
  CHECK(log.back()["validation_loss"] < 0.35);  // It starts at 0.69.
  CHECK(read_text_file(fixture / "run/report.html") == Containing{"<polyline"});
  CHECK(load_model(fixture / "run/model.safetensors").config() ==
        ModelConfig{8, 16, "no-contrast"});
  CHECK(fixture.run("detect a.png --model run/checkpoint.safetensors").exit_status == 0);
}

TEST_CASE("a stopped or killed run resumes bit-identically, with another thread count") {
  const TrainingFixture fixture;
  const auto read_saved_step = [&] {
    return load_checkpoint(fixture / "interrupted/checkpoint.safetensors").schedule.step;
  };
  CHECK(fixture.interrupt_run("--threads 2", "TERM").exit_status == 128 + 15);
  const int64_t previous_step = read_saved_step();
  CHECK(fixture.interrupt_run("--threads 3 --checkpoint-seconds 0 ", "KILL").exit_status ==
        128 + 9);
  CHECK(read_saved_step() >= previous_step + 5);
  CHECK(fixture.interrupt_run("--threads 1", "INT").stdout_text == Containing{"stopped and saved"});
  fixture.interrupt_run("", "KILL");
  const std::string steps = " --steps " + std::to_string(read_saved_step() + 15);
  REQUIRE(fixture.run("train --data data --out interrupted --resume" + steps).exit_status == 0);
  REQUIRE(fixture.train("--out baseline --threads 1" + steps).exit_status == 0);
  CHECK(fixture.has_same_file("interrupted", "baseline", "checkpoint.safetensors"));
  CHECK(fixture.has_same_file("interrupted", "baseline", "model.safetensors"));
  CHECK(fixture.read_log("interrupted") == fixture.read_log("baseline"));

  REQUIRE(fixture.train("--out extended --steps 7").exit_status == 0);
  REQUIRE(fixture.train("--out extended --resume" + steps).exit_status == 0);
  CHECK(load_model(fixture / "extended/checkpoint.safetensors").compute_hash() ==
        load_model(fixture / "baseline/checkpoint.safetensors").compute_hash());
}

TEST_CASE("the default recipe learns, and resumes bit-identically within a shuffle buffer") {
  const TrainingFixture fixture;
  fixture.write("data/real/empty.png", "");
  // A fill of the shuffle buffer lasts for 3 steps, and 2 of its patches are unused.
  const std::string command =
      "./patchcraft train --data data --patch 16 --mosaic 32 --batch 6 --pool 5 "
      "--patches-per-image 4 --validation-steps 40 --steps 100 --lr 3e-3 --out ";
  CHECK(fixture.run_shell(command + "baseline --threads 1").exit_status == 1);
  CHECK(fixture.read_log("baseline").back()["validation_accuracy"] == 1);
  CHECK(load_model(fixture / "baseline/model.safetensors").config().architecture == "patchwise");

  for (const int64_t stop_after : {7, 9}) {
    std::atomic<bool> stop = false;
    const RecipeOptions recipe =
        load_checkpoint(fixture / "baseline/checkpoint.safetensors").recipe->options;
    patchcraft::train({.data_path = fixture / "data",
                       .output_directory = fixture / "interrupted",
                       .overrides = recipe,
                       .resume = true},
                      {.stop_requested = stop, .on_step = [&](const StepReport& report) {
                         stop = report.step == stop_after;
                       }});
  }
  CHECK(fixture.run_shell(command + "interrupted --resume --threads 3").stdout_text ==
        Containing{"after step 9"});
  CHECK(fixture.has_same_file("interrupted", "baseline", "checkpoint.safetensors"));
  CHECK(fixture.read_log("interrupted") == fixture.read_log("baseline"));
}

TEST_CASE("a run is replaced only with --force, and resumed only with its own settings and data") {
  const TrainingFixture fixture;
  REQUIRE(fixture.train("--out run --epochs 2").exit_status == 0);
  const std::string checkpoint = read_text_file(fixture / "run/checkpoint.safetensors");
  CHECK(load_checkpoint(fixture / "run/checkpoint.safetensors").schedule.step == 9);
  CHECK(fixture.train("--out run --epochs 2").stderr_text == Containing{"already holds a run"});
  CHECK(fixture.train("--out run --resume --lr 0.5").stderr_text ==
        Containing{"this run has --lr 0.001"});
  CHECK(fixture.train("--out run --force --val absent").exit_status == 2);
  CHECK(fixture.run_shell("flock run " + TrainingFixture::make_command("--out run --force"))
            .stderr_text == Containing{"another run"});
  fixture.write("data/real/new.png", "");
  CHECK(fixture.train("--out run --resume").stderr_text == Containing{"not the images"});
  CHECK(read_text_file(fixture / "run/checkpoint.safetensors") == checkpoint);

  fs::remove(fixture / "run/checkpoint.safetensors");
  CHECK(fixture.train("--out run --resume").stderr_text == Containing{"already holds a run"});
  CHECK(fixture.train("--out run --force --steps 1").exit_status != 2);
  CHECK(fixture.read_log("run").size() == 2);
}

TEST_CASE("a full disk or a non-finite loss leaves the last checkpoint intact") {
  const TrainingFixture fixture;
  REQUIRE(fixture.train("--out run --steps 3").exit_status == 0);
  const std::string checkpoint = read_text_file(fixture / "run/checkpoint.safetensors");
  const ProcessResult disk_full = fixture.run_shell(
      "ulimit -f 500; " + TrainingFixture::make_command("--out run --resume --steps 9"));
  CHECK(disk_full.exit_status == 2);
  CHECK(disk_full.stderr_text == Containing{"cannot write run/checkpoint.safetensors"});
  CHECK(read_text_file(fixture / "run/checkpoint.safetensors") == checkpoint);
  CHECK(std::distance(fs::directory_iterator(fixture / "run"), {}) == 5);

  // The limit admits the first checkpoint, but not one with Adam's moments.
  CHECK(
      fixture
          .run_shell("ulimit -f 1500; " + TrainingFixture::make_command("--out limited --steps 20"))
          .exit_status == 2);
  CHECK(fixture.read_log("limited").size() > 5);
  CHECK(fixture.train("--out limited --resume").exit_status == 0);

  const ProcessResult diverged = fixture.train("--out diverged --steps 30 --lr 1e38");
  CHECK(diverged.exit_status == 2);
  CHECK(diverged.stderr_text == Containing{"finite"});
  CHECK(load_checkpoint(fixture / "diverged/checkpoint.safetensors").schedule.step == 0);
}

TEST_CASE(
    "unreadable files are reported once, counted and skipped, unless they are a whole class") {
  const TrainingFixture fixture;
  fixture.write("data/real/empty.png", "");
  fixture.write("data/fake/tiny.png", encode_png(make_random_image(3, 2, 0, /*has_alpha=*/true)));
  const ProcessResult result = fixture.train("--out run --epochs 3");
  CHECK(result.exit_status == 1);
  CHECK(result.stderr_text == "skipping data/real/empty.png: the file is empty\n");
  CHECK(result.stdout_text == Containing{"1 unreadable files were skipped"});

  for (const auto& file : fs::directory_iterator(fixture / "data/fake")) fs::resize_file(file, 0);
  CHECK(fixture.train("--out other --epochs 3").stderr_text ==
        Containing{"none of the generated images to train on"});
  CHECK(fixture.train("--out run --force").exit_status == 2);
  CHECK(fs::exists(fixture / "run/model.safetensors"));
}

TEST_CASE("damaged but decodable files are used, and counted once in the summary") {
  const TrainingFixture fixture;
  const std::string flags = "--val val --out run --force --epochs 2";
  fixture.write("val/real/a.png", encode_png(make_random_image(40, 40, 100)));
  fixture.write("val/fake/b.png", encode_png(make_random_image(40, 40, 101)));
  CHECK_FALSE(fixture.train(flags).stdout_text.contains("damaged"));

  for (const auto& [path, seed] : {std::pair{"data/real/cut.jpg", 0}, {"val/real/cut.jpg", 1}}) {
    const std::string bytes = encode_jpeg(make_random_image(64, 256, seed), 90);
    fixture.write(path, bytes.substr(0, bytes.size() - 200));
  }
  const ProcessResult result = fixture.train(flags);
  CHECK(result.exit_status == 0);
  CHECK(result.stdout_text ==
        Containing{"2 damaged or possibly damaged files were used, such as data/real/cut.jpg"});
}

TEST_CASE("--init starts from the given weights and their configuration") {
  const TrainingFixture fixture;
  REQUIRE(fixture.run("train --data data --out run --init model --steps 1 --batch 2 --lr 0")
              .exit_status == 0);
  const Model fine_tuned = load_model(fixture / "run/model.safetensors");
  CHECK(fine_tuned.config() == ModelConfig{32, 64});
  CHECK(fine_tuned.provenance == Containing{load_model(fixture / "model").compute_hash()});
  for (const auto& [name, tensor] : load_model(fixture / "model").network->parameters())
    CHECK(is_bitwise_equal(fine_tuned.network->parameters().at(name), tensor));
  CHECK(fixture.train("--out other --init model --ablation no-hpf").stderr_text ==
        Containing{"do not fit"});
}

TEST_CASE("the tour's example learns its task") {
  const ProcessResult result =
      CliFixture().run_shell("\"$(dirname \"$(readlink patchcraft)\")/examples/resnet_digits\"");
  INFO(result.stdout_text);
  CHECK(result.exit_status == 0);
}

}  // namespace
}  // namespace patchcraft::tests
