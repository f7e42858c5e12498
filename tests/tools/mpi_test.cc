// The program under mpirun, with all ranks on this machine.
#include "engine/distributed/transport.h"
#include "layers/gradients.h"
#include "patchcraft/training/examples.h"
#include "patchcraft/training/training_split.h"
#include "patchcraft/training/validation.h"
#include "tests/tools/training_fixture.h"

namespace patchcraft::tests {
namespace {

const RecipeOptions kPaper = {
    {"recipe", "paper"}, {"patch", "8"}, {"mosaic", "16"}, {"validation-steps", "6"}};
const RecipeOptions kRobust = {{"recipe", "robust"},      {"patch", "16"},
                               {"mosaic", "32"},          {"pool", "5"},
                               {"validation-steps", "6"}, {"patches-per-image", "4"}};

std::string make_train_command(const RecipeOptions& recipe, const std::string& arguments) {
  std::string command = "./patchcraft train --data data " + arguments;
  for (const auto& [name, value] : recipe) command += " --" + name + " " + value;
  return command;
}

// Each rank first runs `prelude` in a shell, where $rank is its number. A job that hangs ends with
// status 124. Open MPI is configured to run in any container, on the loopback interface only.
std::string make_mpirun_command(const std::string& command, int world_size = 2,
                                const std::string& prelude = ":") {
  return "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
         "OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_odls_base_sigkill_timeout=0 "
         "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo "
         "timeout 120 mpirun -n " +
         std::to_string(world_size) + " sh -c 'rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; " +
         prelude + "; exec " + command + "'";
}

int64_t count_occurrences(const std::string& text, const std::string& substring) {
  int64_t count = 0;
  for (size_t offset = text.find(substring); offset != text.npos;
       offset = text.find(substring, offset + 1))
    ++count;
  return count;
}

Checkpoint load_run_checkpoint(const TrainingFixture& fixture, const std::string& run) {
  return load_checkpoint(fixture / (run + "/checkpoint.safetensors"));
}

// The examples from `begin` to `end` of a file of --save-batches.
Batch slice_batch(const NamedTensors& batch, int64_t begin, int64_t end) {
  const auto slice_tensor = [&](const char* name) {
    const Tensor& tensor = batch.at(name);
    Shape shape = tensor.shape();
    const size_t row_bytes = tensor.bytes().size() / std::exchange(shape[0], end - begin);
    return Tensor::from_bytes(shape, tensor.dtype(),
                              tensor.bytes().subspan(begin * row_bytes, shape[0] * row_bytes));
  };
  Batch slice{{slice_tensor("poor")}, slice_tensor("labels")};
  if (batch.contains("rich")) slice.inputs.push_back(slice_tensor("rich"));
  return slice;
}

// Computes in one process the step that two ranks take on `batch`. Returns the loss.
double simulate_two_rank_step(Checkpoint& state, const NamedTensors& batch) {
  const int64_t size = state.recipe->settings.batch_size;
  const int64_t half = (size + 1) / 2;
  const Model second_model(state.model.config());
  Architecture& second_network = *second_model.network;
  second_network.load_state_dict(state.model.network->state_dict());
  const auto run_pass = [](const Architecture& network, const Batch& part) {
    return compute_loss_and_gradients(
        network, {}, [&](const Context& context) { return compute_loss(context, network, part); });
  };
  const LossAndGradients first_pass = run_pass(*state.model.network, slice_batch(batch, 0, half));
  const LossAndGradients second_pass = run_pass(second_network, slice_batch(batch, half, size));
  const auto compute_weighted_mean = [&](const Tensor& x, const Tensor& y) {
    const auto compute_weight = [&](int64_t n) {
      return static_cast<float>(n) / static_cast<float>(size);
    };
    std::vector<float> values;
    const float* other = y.values<float>().data();
    for (const float value : x.values<float>()) {
      const float first_term = value * compute_weight(half);
      const float second_term = *other++ * compute_weight(size - half);
      values.push_back(first_term + second_term);
    }
    return Tensor::from(x.shape(), values);
  };
  NamedTensors gradients;
  for (const auto& [name, gradient] : first_pass.gradients)
    gradients[name] = compute_weighted_mean(gradient, second_pass.gradients.at(name));
  state.optimizer->set_learning_rate(
      state.recipe->make_schedule(state.schedule, /*epoch_size=*/18)->get_learning_rate());
  state.optimizer->step(state.model.network->parameters(), gradients);
  ++state.schedule.step;
  return to_vector(compute_weighted_mean(first_pass.loss, second_pass.loss)).front();
}

Score validate_in_one_process(const TrainingFixture& fixture, const Checkpoint& state) {
  const RecipeSettings& settings = state.recipe->settings;
  const Dataset dataset =
      split_for_training({fixture / "data", "", settings.holdout_fraction, settings.seed})
          .validation;
  const std::atomic<bool> stop = false;
  return validate_model(state, dataset, {}, {stop})->score;
}

// Resumes the unbounded run "interrupted", and signals rank 1 after nine more log lines.
ProcessResult signal_second_rank(const TrainingFixture& fixture, const RecipeOptions& recipe,
                                 const std::string& signal) {
  const std::string lines = "$(cat interrupted/log.jsonl 2>/dev/null | wc -l)";
  const std::string job = make_mpirun_command(
      make_train_command(
          recipe, "--batch 5 --out interrupted --resume --steps 1000000 --checkpoint-seconds 0"),
      2, "echo $$ >pid$rank");
  return fixture.run_shell("target=$((" + lines + " + 9)); " + job + " & while kill -0 $! && [ " +
                           lines + " -lt $target ]; do sleep 0.01; done; kill -" + signal +
                           " $(cat pid1); wait $!");
}

TEST_CASE("a rank that cannot initialize the process group fails, unless it has --alone") {
  const TrainingFixture fixture;
  const std::string command =
      "SLURM_STEP_NUM_TASKS=2 " + make_train_command(kPaper, "--out run --steps 1");
  const ProcessResult refused = fixture.run_shell(
      "OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 "
      "OMPI_MCA_btl=self " +
      command);
  CHECK(refused.exit_status == 2);
  CHECK(refused.stderr_text == Containing{distributed::transport::get_library_version().empty()
                                              ? "this build has no MPI"
                                              : "2 ranks were started, but MPI finds 1"});
  CHECK_FALSE(fs::exists(fixture / "run"));
  CHECK(fixture.run_shell(command + " --alone").exit_status == 0);
}

TEST_SUITE("mpi" * doctest::skip(distributed::transport::get_library_version().empty())) {
  TEST_CASE("steps on two ranks are bit-identical to their simulation in one process") {
    for (const auto& [settings, batch] : {std::pair{kPaper, 4}, {kPaper, 5}, {kRobust, 7}}) {
      const TrainingFixture fixture;
      RecipeOptions recipe = settings;
      recipe.insert({{"batch", std::to_string(batch)}, {"steps", "3"}});
      INFO(make_train_command(recipe, ""));
      REQUIRE(fixture
                  .run_shell(make_mpirun_command(
                      make_train_command(recipe, "--out two --save-batches two/in")))
                  .exit_status == 0);
      REQUIRE(fixture.run_shell(make_train_command(recipe, "--out one --save-batches one/in"))
                  .exit_status == 0);

      Checkpoint expected = create_initial_checkpoint(recipe);
      for (int step = 0; step < 3; ++step) {
        const std::string file = "in/00000" + std::to_string(step + 1) + ".safetensors";
        const NamedTensors inputs = read_weight_file(fixture / ("two/" + file)).tensors;
        REQUIRE(inputs.at("labels").size() == batch);
        CHECK_FALSE(
            is_bitwise_equal(slice_batch(inputs, 0, 1).inputs[0],
                             slice_batch(inputs, (batch + 1) / 2, (batch + 3) / 2).inputs[0]));
        if (recipe.at("recipe") == "paper") CHECK(fixture.has_same_file("one", "two", file));
        CHECK(fixture.read_log("two")[step]["loss"] == simulate_two_rank_step(expected, inputs));
      }
      CHECK(load_run_checkpoint(fixture, "two").model.compute_hash() ==
            expected.model.compute_hash());
      CHECK(fixture.read_log("two").back()["validation_loss"] ==
            validate_in_one_process(fixture, expected).loss);
    }
  }

  TEST_CASE("unreadable files and unequal shards cause no deadlock, and count as in one process") {
    const TrainingFixture fixture;
    for (int i = 0; i < 9; ++i) fixture.write("data/real/empty" + std::to_string(i) + ".png", "");
    for (const char* name : {"val/real/a.png", "val/fake/b.png"})
      fixture.write(name, encode_png(make_random_image(40, 40, name[4])));
    fixture.write("val/fake/c.png", "");

    // An epoch has 29 files, and a batch of three leaves rank 1 a single, often unreadable, one.
    for (const RecipeOptions& recipe : {kPaper, kRobust}) {
      const std::string command =
          make_train_command(recipe, "--val val --batch 3 --epochs 1 --force");
      const ProcessResult single_process = fixture.run_shell(command + " --out one");
      const ProcessResult two_ranks =
          fixture.run_shell(make_mpirun_command(command + " --out two"));
      CHECK(two_ranks.exit_status == 1);
      CHECK(count_occurrences(two_ranks.stdout_text, "finished after") == 1);
      CHECK(count_occurrences(two_ranks.stderr_text,
                              "skipping val/fake/c.png: the file is empty") == 1);
      const Checkpoint state = load_run_checkpoint(fixture, "two");
      CHECK(state.data.unreadable_train_indices.size() > 1);
      CHECK(count_occurrences(two_ranks.stderr_text, "skipping") ==
            std::ssize(state.data.unreadable_train_indices) + 1);
      if (recipe == kRobust) continue;  // A sharded shuffle buffer may last for fewer steps.
      CHECK(two_ranks.stderr_text == Containing{single_process.stderr_text});
      CHECK(state.schedule.position == load_run_checkpoint(fixture, "one").schedule.position);
    }
  }

  TEST_CASE("SIGKILL to a rank ends the job, SIGTERM saves it, and it resumes bit-identically") {
    for (const RecipeOptions& recipe : {kPaper, kRobust}) {
      const TrainingFixture fixture;
      const ProcessResult stopped = signal_second_rank(fixture, recipe, "TERM");
      CHECK(stopped.exit_status == 128 + 15);
      CHECK(stopped.stdout_text == Containing{"stopped and saved"});
      const int64_t previous_step = load_run_checkpoint(fixture, "interrupted").schedule.step;
      const int status = signal_second_rank(fixture, recipe, "KILL").exit_status;
      CHECK((status == 128 + 9 || status == 9));  // Open MPI's, or MPICH's.
      const int64_t saved_step = load_run_checkpoint(fixture, "interrupted").schedule.step;
      CHECK(saved_step >= previous_step + 5);

      // The learning rate of robust does not depend on the length during the first half.
      const std::string steps = " --steps " + std::to_string(2 * saved_step + 2);
      const auto make_resume_command = [&](const std::string& run) {
        return make_train_command(recipe, "--batch 5 --resume --out " + run + steps);
      };
      REQUIRE(
          fixture.run_shell(make_mpirun_command(make_resume_command("interrupted"))).exit_status ==
          0);
      REQUIRE(fixture.run_shell(make_mpirun_command(make_resume_command("baseline"))).exit_status ==
              0);
      CHECK(fixture.has_same_file("interrupted", "baseline", "checkpoint.safetensors"));
      CHECK(fixture.has_same_file("interrupted", "baseline", "model.safetensors"));
      CHECK(fixture.read_log("interrupted") == fixture.read_log("baseline"));

      // A single process can resume the run.
      CHECK(fixture
                .run_shell(make_train_command(recipe, "--resume --out baseline --steps " +
                                                          std::to_string(2 * saved_step + 3)))
                .stdout_text ==
            Containing{"resuming after step " + std::to_string(2 * saved_step + 2)});
    }
  }

  TEST_CASE("detect, eval, refit and calibrate give the output and the files of one process") {
    const TrainingFixture fixture;
    fixture.write("data/real/empty.png", "");
    for (int i = 0; i < 6; ++i) {  // Large enough for a verdict. One name is not UTF-8.
      fixture.write((i % 2 == 0 ? "data/real/big" : "data/fake/big") + std::to_string(i) +
                        (i == 3 ? "\xff.png" : ".png"),
                    encode_png(make_random_image(100 + i, 100, i)));
    }
    fixture.write("list", "a.png\nabsent.png\ndata/fake\n");
    fixture.write("cut", "a.png\ndata/fake\n\x89PNG\r\n");
    const auto compare_with_single_process = [&](int world_size, const std::string& arguments,
                                                 const std::string& input, int status,
                                                 const std::vector<std::string>& files) {
      INFO(arguments);
      const std::string command = "./patchcraft " + arguments + " --model model";
      const ProcessResult single_process = fixture.run_shell(command + " <" + input);
      for (const std::string& file : files) fs::rename(fixture / file, fixture / ("one-" + file));
      const ProcessResult multiple_ranks =
          fixture.run_shell(make_mpirun_command(command, world_size) + " <" + input);
      CHECK(single_process.exit_status == status);
      CHECK(multiple_ranks.exit_status == status);
      CHECK(multiple_ranks.stdout_text == single_process.stdout_text);
      CHECK(multiple_ranks.stderr_text == Containing{single_process.stderr_text});
      for (const std::string& file : files)
        CHECK(read_text_file(fixture / file) == read_text_file(fixture / ("one-" + file)));
    };
    compare_with_single_process(2, "detect data - --format jsonl --report d.html", "list", 1,
                                {"d.html"});
    compare_with_single_process(3, "detect a.png", "/dev/null", 0,
                                {});  // Two ranks have nothing to do.
    compare_with_single_process(2, "detect - --format csv", "cut", 2, {});
    compare_with_single_process(
        2, "eval --data data --distort none,jpeg:80 --format json --scores s.csv --report e.html",
        "/dev/null", 1, {"s.csv", "e.html"});
    for (int i = 0; i < 80; ++i) {
      fixture.write((i % 2 == 1 ? "many/fake/" : "many/real/") + std::to_string(i),
                    encode_png(make_random_image(40, 40, i)));
    }
    compare_with_single_process(2, "refit --data many --out r.safetensors", "/dev/null", 0,
                                {"r.safetensors"});
    compare_with_single_process(2, "calibrate --data data --out c.safetensors", "/dev/null", 1,
                                {"c.safetensors"});
  }

  TEST_CASE("an error on any rank ends the job, and is reported once") {
    const TrainingFixture fixture;
    const auto run_failing_job = [&](const std::string& command, const std::string& prelude = ":") {
      const ProcessResult result = fixture.run_shell(make_mpirun_command(command, 2, prelude));
      CHECK(result.exit_status == 2);
      CHECK(count_occurrences(result.stderr_text, "patchcraft: ") == 1);
      return result.stderr_text;
    };
    CHECK(run_failing_job(make_train_command(kPaper, "--out run --batch 1")) ==
          Containing{"too few for 2 ranks"});
    CHECK(run_failing_job("./patchcraft detect part$rank") ==
          Containing{"not have the same arguments"});

    // Rank 1 works in another directory, as it might on another machine.
    const std::string change_directory = "[ $rank = 0 ] || cd other";
    fs::create_directory(fixture / "other");
    fs::copy_symlink(fixture / "patchcraft", fixture / "other/patchcraft");
    fs::copy(fixture / "data", fixture / "other/data", fs::copy_options::recursive);
    const std::string command = make_train_command(kPaper, "--out run --steps 1 --force");
    REQUIRE(fixture.run_shell(make_mpirun_command(command, 2, change_directory)).exit_status == 0);
    CHECK_FALSE(fs::exists(fixture / "other/run"));
    fs::remove(fixture / "other/data/real/0.png");
    CHECK(run_failing_job(command, change_directory) == Containing{"do not have the same images"});
    CHECK(fs::exists(fixture / "run/model.safetensors"));

    const std::string detect = "./patchcraft detect a.png --model model";
    CHECK(run_failing_job(detect, change_directory) == Containing{"patchcraft: rank 1: "});
    fixture.write("other/model", serialize_model(make_random_model({32, 96})));
    CHECK(run_failing_job(detect, change_directory) == Containing{"do not have the same model"});
  }
}

}  // namespace
}  // namespace patchcraft::tests
