// Compares the CUDA back end with Eigen. These tests run on a GPU and on the CUDA emulator.
#include <thread>

#include "engine/optimizers/adam.h"
#include "engine/optimizers/muon.h"
#include "engine/optimizers/sgd.h"
#include "kernels/cuda/runtime.h"
#include "layers/gradients.h"
#include "layers/layers.h"
#include "layers/sequential.h"
#include "patchcraft/detection/scorer.h"
#include "patchcraft/models/verify.h"
#include "patchcraft/training/examples.h"
#include "tests/cuda/fused_case.h"
#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

// Fills new GPU buffers with NaN within its scope, which exposes values that a kernel does not
// write.
struct PoisonedMemory {
  PoisonedMemory() { kernels::cuda::set_buffer_poisoning(true); }
  PoisonedMemory(const PoisonedMemory&) = delete;
  ~PoisonedMemory() { kernels::cuda::set_buffer_poisoning(false); }
};

TEST_CASE("kernels: a tensor survives a round trip to the GPU, where CPU access throws") {
  Random random(0);
  const Tensor values = make_random_tensor({600'001}, random);  // More than one upload chunk.
  const Tensor gpu_values = values.to(Device::cuda);
  CHECK(is_bitwise_equal(gpu_values.to(DType::f32).to(Device::cpu), values));
  CHECK(Tensor::full({0}, 1).to(Device::cuda).to(Device::cpu).size() == 0);
  CHECK(get_error_message([&] { gpu_values.values<float>(); }) == Containing{"got one on cuda"});
  CHECK(get_error_message([&] { ops::add({}, gpu_values, values); }) ==
        Containing{"got one on cpu"});
  const Tensor doubles = Tensor::full({1}, 1, DType::f64, Device::cuda);
  CHECK(get_error_message([&] { ops::add({}, doubles, doubles); }) ==
        Containing{"not implemented on cuda"});

  const Tensor ties = Tensor::from<float>({4}, {255, 257, 259, -0.5}).to(Device::cuda);
  CHECK(to_vector(ties.to(DType::bf16)) == std::vector<double>{255, 256, 260, -0.5});
}

TEST_CASE("kernels: every op in f32 matches Eigen in f64") {
  const PoisonedMemory poisoned;
  for_each_op_instance(
      6, [](const OpInstance& op, const Tensors& inputs_f32, const Tensors& inputs_f64) {
        check_close(run_forward_and_backward(op, {Kernels::reference, Device::cuda}, inputs_f32),
                    run_forward_and_backward(op, {Kernels::reference}, inputs_f64));
      });
}

TEST_CASE("kernels: reductions over many pixels and many images match Eigen") {
  const PoisonedMemory poisoned;
  const OpInstance op{{}, [](const Context& context, const Tensors& in) {
                        const Tensor z =
                            ops::conv2d(context, in[0], in[1], in[2], ConvGeometry::same(3));
                        return ops::adaptive_avg_pool2d(context, z, 1);
                      }};
  Random random(0);
  for (const Shape& image : {Shape{3, 37, 31, 2}, Shape{300, 2, 2, 2}}) {
    const Tensors inputs = {make_random_tensor(image, random),
                            make_random_tensor({3, 2, 3, 3}, random),
                            make_random_tensor({3}, random)};
    check_close(run_forward_and_backward(op, kGpuF32, inputs),
                run_forward_and_backward(op, {Kernels::reference}, inputs));
  }
}

void check_matches_unfused(const FusedCase& test_case) {
  INFO(test_case);
  const Tensors actual = test_case.run_on_gpu();
  CHECK(test_case.compute_normalized_error(actual, test_case.compute_expected()) < 1);
}

TEST_CASE("kernels: fused blocks on tensor cores match the unfused ops") {
  const PoisonedMemory poisoned;
  for (int seed = 0; seed < 48; ++seed) {
    Random random(seed);
    const FusedCase test_case = FusedCase::make_random(random, /*training=*/seed % 2 == 0);
    INFO("seed ", seed);
    check_matches_unfused(test_case);
  }
}

TEST_CASE("kernels: fused inference subtracts and pools in one op") {
  const PoisonedMemory poisoned;
  check_matches_unfused({.image = {1, 15, 17, 16},
                         .channels = {16},
                         .training = false,
                         .has_pool = true,
                         .has_minuend = true});
}

// Each thread block then processes several tiles, as with any realistic batch.
TEST_CASE("kernels: fused blocks match the unfused ops with more tiles than thread blocks") {
  const PoisonedMemory poisoned;
  const int64_t batch = kernels::cuda::get_gpu_name().ends_with("emulator") ? 16 : 1200;
  for (const bool training : {true, false}) {
    for (const Shape& image : {Shape{batch, 2, 2, 32}, Shape{batch, 5, 5, 3}}) {
      check_matches_unfused(
          {image, {32}, training, /*has_filters=*/image[3] == 3, /*has_pool=*/!training});
    }
  }
}

TEST_CASE_TEMPLATE("kernels: SGD and Adam match the CPU when they need more than one launch", T,
                   Sgd, Adam) {
  Random random(0);
  NamedTensors cpu_values, gpu_values, gradients, gpu_gradients;
  for (int i = 0; i < 100; ++i) {
    const std::string name = std::to_string(i);
    const Shape shape = {i == 0 ? 5000 : i};
    gpu_values[name] = (cpu_values[name] = make_random_tensor(shape, random)).to(Device::cuda);
    gpu_gradients[name] = (gradients[name] = make_random_tensor(shape, random)).to(Device::cuda);
  }
  T cpu_optimizer{{.learning_rate = 0.1, .weight_decay = 0.5}};
  T gpu_optimizer = cpu_optimizer;
  for (int step = 0; step < 2; ++step) {
    cpu_optimizer.step(cpu_values, gradients);
    gpu_optimizer.step(gpu_values, gpu_gradients);
  }
  for (const auto& [name, value] : cpu_values)
    CHECK(compute_relative_error(gpu_values.at(name), value) < 1e-6);
}

TEST_CASE("kernels: Muon matches the CPU") {
  const PoisonedMemory poisoned;
  Random random(0);
  for (const Shape& shape : {Shape{16, 5, 3, 3}, Shape{1, 3}, Shape{7, 2}}) {
    const Tensor cpu_values = make_random_tensor(shape, random, 0.01);
    const Tensor gpu_values = cpu_values.to(Device::cuda);
    Muon cpu_optimizer{{.learning_rate = 0.1, .weight_decay = 0.5}};
    Muon gpu_optimizer = cpu_optimizer;
    for (const double stddev : {0.0, 1.0, 2.0}) {
      const Tensor gradient = make_random_tensor(shape, random, stddev);
      cpu_optimizer.step({{"w", cpu_values}}, {{"w", gradient}});
      gpu_optimizer.step({{"w", gpu_values}}, {{"w", gradient.to(Device::cuda)}});
    }
    CHECK(compute_relative_error(gpu_values, cpu_values) < 1e-3);
  }
}

TEST_CASE("layers without a tensor-core kernel run in f32 between fused bf16 blocks") {
  Sequential layers;
  const auto add_block = [&](int64_t in_channels, int64_t out_channels) {
    layers.add(Conv2d(in_channels, out_channels, ConvGeometry::same(3)))
        .add(BatchNorm2d(out_channels));
  };
  add_block(3, 16);
  add_block(16, 24);
  add_block(24, 16);
  add_block(16, 16);
  layers.add(AvgPool2d({2, 2, 0}));
  Random random(0);
  randomize_module(layers, random);
  const Tensor image = make_random_tensor({2, 6, 6, 3}, random);
  std::string types;
  const auto compute_gradient = [&](const Backend& backend) {
    layers.move_to(backend.device);
    types.clear();
    return compute_loss_and_gradients(
               layers, backend,
               [&](Context context) {
                 context.observer = [&](const std::string& name, const Tensor& output) {
                   types += name + ":" + get_dtype_name(output.dtype()) + " ";
                 };
                 return reduce_to_loss(context, layers.forward(context, image.to(backend.device)));
               })
        .gradients.at("0.weight");
  };
  const Tensor expected = compute_gradient({Kernels::reference});
  CHECK(compute_relative_error(compute_gradient(kGpuBf16), expected) < 0.03);
  CHECK(types == "1:bf16 2:f32 3:f32 4:f32 5:f32 7:bf16 8:f32 ");
}

TEST_CASE("the network and three training steps match PyTorch") {
  const PoisonedMemory poisoned;
  const Model model = load_model(kRandomWeights);
  const WeightFile reference = read_weight_file(kRandomReference);
  for (const Backend& backend : {Backend{Kernels::reference, Device::cuda}, kGpuBf16}) {
    const VerificationReport report = verify_network(*model.network, reference, backend);
    INFO(report.format());
    CHECK(report.checks.size() >= 45 + 150);
    CHECK(report.get_first_difference() == "");
  }
}

TEST_CASE("a view's logit matches the CPU, and is bitwise identical for any batch and thread") {
  for (const ModelConfig& config : {ModelConfig{8, 16}, ModelConfig{8, 16, "none", "patchwise"}}) {
    const Model model(config);
    Architecture& network = *model.network;
    Random random(0);
    randomize_module(network, random);
    std::vector<View> views;
    for (uint64_t i = 0; i < 3; ++i)
      views.push_back(sample_benchmark_view(make_random_image(30, 30, i), network, Random(i)));
    const Tensor expected = Tensor::from({3}, Scorer(network, {}).score_views(views));
    for (const Backend& backend : {kGpuF32, kGpuBf16}) {
      const Scorer scorer(network, backend);
      const std::vector<double> batched_logits = scorer.score_views(views);
      CHECK(compute_relative_error(Tensor::from({3}, batched_logits), expected) <
            (backend.precision == Precision::f32 ? 1e-4 : 0.02));
      std::vector<double> single_logits(3);
      std::vector<std::jthread> threads;
      for (size_t i = 0; i < 3; ++i)
        threads.emplace_back(
            [&, i] { single_logits[i] = scorer.score_views({&views[i], 1}).at(0); });
      threads.clear();
      CHECK(single_logits == batched_logits);
      CHECK(batched_logits[0] != batched_logits[1]);
    }
  }
}

// Provides a directory "data" with twelve images.
class TrainingFixture : public CliFixture {
 public:
  TrainingFixture() {
    for (int i = 0; i < 12; ++i) {
      write((i % 2 == 1 ? "data/fake/" : "data/real/") + std::to_string(i) + ".png",
            encode_png(make_random_image(64, 64, i)));
    }
  }

  // Returns the first step's loss.
  double train(const std::string& directory, const std::string& arguments) const {
    const ProcessResult result = run("train --data data --patch 8 --mosaic 16 --batch 2 --out " +
                                     directory + " " + arguments);
    REQUIRE_MESSAGE(result.exit_status == 0, result.stderr_text);
    return parse_json_lines(read_text_file(*this / (directory + "/log.jsonl"))).at(0).at("loss");
  }

  // Includes the optimizer state.
  std::string serialize_checkpoint_tensors(const std::string& directory) const {
    return serialize_safetensors(
        {read_weight_file(*this / (directory + "/checkpoint.safetensors")).tensors, {}});
  }
};

TEST_CASE("train resumes bitwise identically on the GPU, and the checkpoint resumes on the CPU") {
  const TrainingFixture fixture;
  const std::string flags = "--recipe paper --device cuda --precision bf16 --steps ";
  fixture.train("uninterrupted", flags + "2");
  fixture.train("resumed", flags + "1");
  const bool differs_before_resume = fixture.serialize_checkpoint_tensors("resumed") !=
                                     fixture.serialize_checkpoint_tensors("uninterrupted");
  fixture.train("resumed", flags + "2 --resume");
  const bool matches_after_resume = fixture.serialize_checkpoint_tensors("resumed") ==
                                    fixture.serialize_checkpoint_tensors("uninterrupted");
  CHECK(differs_before_resume);
  CHECK(matches_after_resume);
  const std::vector<Json> log =
      parse_json_lines(read_text_file(fixture / "uninterrupted/log.jsonl"));
  REQUIRE(log.size() == 3);  // Two steps and one validation.
  CHECK(log[1].at("step") == 2);
  CHECK(log[2].contains("validation_loss"));
  fixture.train("resumed", "--steps 3 --resume");
}

TEST_CASE("train --recipe robust and detect match the CPU") {
  const TrainingFixture fixture;
  const std::string flags = "--recipe robust --pool 4 --steps 1";
  CHECK(fixture.train("run", flags + " --device cuda") ==
        doctest::Approx(fixture.train("cpu", flags)));

  const auto detect_logit = [&](const std::string& device) -> double {
    const ProcessResult result = fixture.run(
        "detect a.png --model run/model.safetensors --views 1 --format jsonl --device " + device);
    return result.parse_records().at(0).at("logit");
  };
  CHECK(detect_logit("cuda") == doctest::Approx(detect_logit("cpu")));

  CHECK(fixture.run("verify --model model --reference reference --device cuda --precision f64")
            .stderr_text == Containing{"f64 requires --device cpu"});
}

}  // namespace
}  // namespace patchcraft::tests
