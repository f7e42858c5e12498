// Unit tests of training. tests/tools/train_test.cc tests the command.
#include <algorithm>
#include <numeric>

#include "data/dataset/source_sampler.h"
#include "data/image/distortions.h"
#include "layers/gradients.h"
#include "patchcraft/models/model.h"
#include "patchcraft/report/charts.h"
#include "patchcraft/report/page.h"
#include "patchcraft/training/examples.h"
#include "patchcraft/training/loop.h"
#include "patchcraft/training/recipes/patch_augmentation.h"
#include "patchcraft/training/recipes/registry.h"
#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("every ablation trains on fused kernels, with the gradients of f64") {
  for (const std::string name : {"none", "no-smash", "no-boundary", "no-contrast", "no-hpf"}) {
    INFO(name);
    const Model model({8, 16, name});
    Architecture& network = *model.network;
    const bool has_contrast = name != "no-smash" && name != "no-contrast";
    Random random(1);
    network.initialize(random);
    std::vector<Example> examples;
    for (uint64_t i = 0; i < 4; ++i)
      examples.push_back(
          {sample_benchmark_view(make_random_image(20, 12, i), network, random), i % 2 == 0});
    const Batch batch = collate_examples(network, examples);
    CHECK(batch.inputs.size() == (has_contrast ? 2 : 1));

    const auto compute_gradient = [&](Kernels kernels, DType dtype) {
      network.convert_to(dtype);
      return compute_loss_and_gradients(
                 network, {kernels},
                 [&](Context context) {
                   context.observer = [&](const std::string& layer, const Tensor&) {
                     if (kernels == Kernels::tuned)
                       CHECK_FALSE(layer.ends_with(".0"));  // No convolution runs alone.
                   };
                   return compute_loss(context, network, batch, dtype);
                 })
          .gradients.at("group1_b.0.weight");
    };
    const Tensor tuned = compute_gradient(Kernels::tuned, DType::f32);
    CHECK(compute_relative_error(tuned, compute_gradient(Kernels::reference, DType::f64)) < 1e-3);
    const int call_count = has_contrast ? 4 : 2;  // In two passes.
    CHECK(to_vector(network.state_dict().at("group1_b.1.num_batches_tracked"))[0] == call_count);
  }
}

TEST_CASE("no-boundary filters each patch separately, and no-smash tiles a small image") {
  const Tensor ones = Tensor::full({1, 1, 4, 1}, 1);
  CHECK(to_vector(ops::filter_bank({}, ones, Tensor::full({1, 1, 3, 3}, 1), 2)) ==
        std::vector<double>{2, 2, 2, 2});

  const Image image = make_random_image(5, 16, 0);
  Image tiled(16, 16);
  fill_pixels(tiled, [&](int64_t x, int64_t y, int64_t c) { return image.pixel(y, x % 5)[c]; });
  CHECK(has_same_pixels(sample_benchmark_view(make_random_image(5, 16, 0),
                                              *Model({4, 16, "no-smash"}).network, Random(0))
                            .inputs.at(0),
                        tiled));
}

TEST_CASE("each augmentation of the paper is applied with probability 0.1") {
  int downsampled_count = 0;
  int changed_count = 0;
  Random random(0);
  for (int i = 0; i < 1000; ++i) {
    const Image result = augment_image(make_random_image(16, 16, 0), {}, random);
    if (result.width() != 16) CHECK((result.width() >= 4 && result.width() < 8));
    downsampled_count += result.width() != 16 ? 1 : 0;
    changed_count += has_same_pixels(result, make_random_image(16, 16, 0)) ? 0 : 1;
  }
  CHECK(std::abs(downsampled_count - 100) < 30);
  CHECK(std::abs(changed_count - 261) < 45);  // 1 - 0.9^3, minus blurs that change no pixel.
}

TEST_CASE("augmentation downsamples, then blurs, then compresses") {
  const AugmentationConfig always_augment{.downsample_probability = 1,
                                          .downsample_min = 0.5,
                                          .blur_probability = 1,
                                          .blur_min = 1,
                                          .jpeg_probability = 1,
                                          .jpeg_min = 80,
                                          .jpeg_max = 80};
  Random random(0);
  CHECK(has_same_pixels(
      augment_image(make_random_image(40, 30, 0), always_augment, random),
      apply_jpeg_compression(apply_gaussian_blur(scale_image(make_random_image(40, 30, 0), 0.5), 1),
                             80)));
}

TEST_CASE("recipe options round-trip, and an invalid value names its flag") {
  const RecipeOptions options = make_recipe({{"recipe", "paper"},
                                             {"lr", "3.3e-5"},
                                             {"seed", "18446744073709551615"},
                                             {"epochs", "2"}})
                                    ->options;
  CHECK(make_recipe(options)->options == options);
  CHECK(make_recipe(apply_overrides(options, {{"steps", "5"}}))->settings.schedule.epoch_count ==
        0);
  const auto get_error = [](const RecipeOptions& overrides) {
    return get_error_message(
        [&] { make_recipe(apply_overrides({{"recipe", "paper"}}, overrides)); });
  };
  CHECK(get_error({{"batch", "1.5"}}) == Containing{"--batch: expected an integer"});
  CHECK(get_error({{"lr", "nan"}}) == Containing{"--lr"});
  CHECK(get_error({{"steps", "1"}, {"epochs", "1"}}) == Containing{"not both"});
  CHECK(get_error({{"jpeg-max", "50"}}) == Containing{"--jpeg-min"});
  CHECK(get_error({{"patch", "48"}}) == Containing{"divide"});
  CHECK(get_error({{"pool", "9"}}) == Containing{"--pool is a setting of --recipe robust"});
  CHECK(get_error({{"recipe", "robust"}, {"steps", "0"}}) == Containing{"needs a length"});
  CHECK(get_error({{"recipe", "other"}}) == Containing{"expected robust or paper"});
  CHECK(get_error({{"other", "1"}}) == Containing{"unknown setting"});
}

TEST_CASE("the initial model, or else a flag that one recipe has, selects the recipe") {
  CHECK(make_recipe({})->settings.name == "robust");
  CHECK(make_recipe({{"patience", "2"}})->settings.name == "paper");
  const ModelConfig config{8, 16, "no-hpf"};
  CHECK(make_recipe({}, &config)->settings.model == config);
  CHECK(make_recipe({{"mosaic", "32"}}, &config)->settings.model.mosaic_size == 32);
}

TEST_CASE("robust's learning rate warms up for 50 steps, and decays over the second half") {
  const auto recipe = make_recipe({{"epochs", "2"}, {"batch", "8"}, {"patches-per-image", "4"}});
  ScheduleState state{.learning_rate = 1};
  const auto schedule = recipe->make_schedule(state, /*epoch_size=*/1000);
  REQUIRE(schedule->count_remaining_steps() == 1000);
  const auto get_learning_rate = [&](int64_t step) {
    state.step = step;
    return schedule->get_learning_rate();
  };
  CHECK(get_learning_rate(0) == doctest::Approx(0.02));
  CHECK(get_learning_rate(49) == 1);
  CHECK(get_learning_rate(500) == 1);
  CHECK(get_learning_rate(750) == doctest::Approx(0.5));
  CHECK(get_learning_rate(999) == doctest::Approx(0.002));
}

TEST_CASE("the training loop runs on batches in memory, and applies the gradient reduction") {
  struct CountingHooks : TrainingHooks {
    std::optional<Score> run_validation() override {
      ++validation_count;
      return Score{0.5, 1};
    }
    int validation_count = 0;
  };
  const auto recipe =
      make_recipe({{"recipe", "paper"}, {"patch", "8"}, {"mosaic", "16"}, {"steps", "2"}});
  const Model model = recipe->make_model();
  std::vector<Example> examples;
  for (uint64_t i = 0; i < 2; ++i)
    examples.push_back(
        {sample_benchmark_view(make_random_image(20, 20, i), *model.network, Random(i)), i == 0});
  const auto optimizer = recipe->make_optimizer();
  ScheduleState state{.learning_rate = 1e-3};
  const auto schedule = recipe->make_schedule(state, /*epoch_size=*/2);
  TrainingLoop loop{*model.network, *optimizer, *schedule, [&] {
                      return LoadedBatch{
                          collate_examples(*model.network, examples), {}, state.position + 2};
                    }};
  loop.reduce_gradients = [](const LossAndGradients& result, int64_t /*local_batch_size*/) {
    Tensor gradient = result.gradients.at("fc2.weight");
    std::ranges::fill(gradient.mutable_values<float>(), 0.0F);
  };
  const auto read_parameter = [&](const char* name) {
    return to_vector(model.network->parameters().at(name));
  };
  const std::vector<double> initial_head = read_parameter("fc2.weight");
  const std::vector<double> initial_conv = read_parameter("group1_b.0.weight");

  CountingHooks hooks;
  std::atomic<bool> stop_requested = true;
  loop.run(hooks, stop_requested);
  CHECK(state.step == 0);
  stop_requested = false;
  loop.run(hooks, stop_requested);
  CHECK(state.step == 2);
  CHECK(hooks.validation_count == 1);
  CHECK(read_parameter("fc2.weight") == initial_head);
  CHECK(read_parameter("group1_b.0.weight") != initial_conv);
}

TEST_CASE("a source is sampled in proportion to a power of its size within its class") {
  Dataset dataset{.root = "", .sources = {"large", "small"}};
  dataset.samples.assign(16, {"", true, Split::unmarked, 0});
  dataset.samples.push_back({"", true, Split::unmarked, 1});
  dataset.samples.insert(dataset.samples.end(), 9, {"", false, Split::unmarked, 1});
  for (const auto& [exponent, expected_frequency] :
       {std::pair{0.0, 0.5}, {0.5, 0.2}, {1.0, 1.0 / 17}}) {
    const SourceSampler sampler(dataset, exponent);
    Random random(1);
    std::vector<double> frequencies(dataset.size());
    for (int i = 0; i < 20000; ++i)
      frequencies.at(sampler.sample_index(true, random)) += 1.0 / 20000;
    CHECK(std::abs(frequencies[16] - expected_frequency) < 0.01);
    CHECK(std::abs(frequencies[0] - (1 - expected_frequency) / 16) < 0.01);
    CHECK(*std::max_element(frequencies.begin() + 17, frequencies.end()) == 0);
  }
}

TEST_CASE("augmented patches have the patch size and the image's mean value, for any image size") {
  const AugmentationConfig config = make_robust_recipe()->settings.augmentation;
  Random random(5);
  for (const int64_t size : {1, 15, 16, 17, 33, 90, 1100}) {
    Image image(size + random.sample_uniform_int(40), size, /*has_alpha=*/size % 2 == 1);
    fill_pixels(image, [](int64_t, int64_t, int64_t) { return 100; });
    const Image patches = sample_augmented_patches(std::move(image), /*patch_size=*/16,
                                                   /*patch_count=*/20, config, random);
    REQUIRE(patches.bytes().size() == 20 * 16 * 16 * 3);
    for (int64_t top = 0; top < patches.height(); top += 16) {
      const double sum = std::accumulate(patches.pixel(top), patches.pixel(top + 16), 0.0);
      CHECK(std::abs(sum / (16 * 16 * 3) - 100) < 3);
    }
  }
}

TEST_CASE("patches of one image are augmented independently, and some not at all") {
  Image stripes(200, 200);
  fill_pixels(stripes, [](int64_t x, int64_t, int64_t c) { return x % 2 * 100 + 40 * c; });
  Random random(3);
  int unchanged_count = 0;
  int grayscale_count = 0;
  const AugmentationConfig config = make_robust_recipe()->settings.augmentation;
  const Image patches = sample_augmented_patches(std::move(stripes), /*patch_size=*/8,
                                                 /*patch_count=*/400, config, random);
  for (int64_t top = 0; top < patches.height(); top += 8) {
    const uint8_t* rgb = patches.pixel(top);
    unchanged_count += rgb[0] + rgb[3] == 100 && rgb[0] % 100 == 0 && rgb[2] == rgb[0] + 80 ? 1 : 0;
    grayscale_count += rgb[0] == rgb[2] ? 1 : 0;
  }
  CHECK((unchanged_count > 40 && unchanged_count < 120));  // 18 % are expected.
  CHECK((grayscale_count > 8 && grayscale_count < 40));    // 5 %.
}

TEST_CASE("paper validates at the first epoch end after 200 steps, and after the last step") {
  const auto recipe = make_recipe({{"recipe", "paper"}, {"steps", "500"}});
  ScheduleState state;
  const auto schedule = recipe->make_schedule(state, /*epoch_size=*/1000);  // 31.25 steps.
  std::vector<int64_t> steps;
  while (!schedule->is_finished()) {
    schedule->record_step(state.position + 32);
    if (!schedule->needs_validation()) continue;
    schedule->record_validation({0.5, 1});
    steps.push_back(state.step);
  }
  CHECK(steps == std::vector<int64_t>{219, 438, 500});
}

TEST_CASE("paper reduces the learning rate after five validations on a plateau, down to --min-lr") {
  const auto recipe = make_paper_recipe();
  ScheduleState state{.learning_rate = recipe->settings.adam.learning_rate};
  const auto schedule = recipe->make_schedule(state, /*epoch_size=*/10);
  const auto record_validations = [&](int count, double accuracy, double loss = 1) {
    bool is_best = false;
    for (int i = 0; i < count; ++i) {
      state.is_validation_due = true;
      is_best = schedule->record_validation({accuracy, loss});
    }
    return is_best;
  };
  CHECK(record_validations(1, 0.9));
  CHECK_FALSE(record_validations(4, 0.9005));
  CHECK(record_validations(1, 0.901));       // Exactly --first-gain.
  CHECK(record_validations(1, 0.901, 0.5));  // The lower loss breaks a tie.
  record_validations(3, 0.5);
  CHECK(schedule->get_learning_rate() == 1e-3);
  record_validations(1, 0.5);
  CHECK(schedule->get_learning_rate() == 1e-4);
  record_validations(5, 0.9025);  // Less than --later-gain.
  CHECK(schedule->get_learning_rate() == doctest::Approx(1e-5).scale(0));
  record_validations(9, 0.5);
  CHECK_FALSE(schedule->is_finished());
  record_validations(1, 0.5);
  CHECK(schedule->is_finished());
  CHECK(schedule->get_learning_rate() == doctest::Approx(1e-6).scale(0));
  recipe->settings.schedule.step_count = 1;
  CHECK_FALSE(recipe->make_schedule(state, /*epoch_size=*/10)->is_finished());
}

TEST_CASE("a report escapes HTML, and maps chart points to pixel coordinates") {
  CHECK(report::render_list({"<b>&\""}) == "<ul><li>&#60;b&#62;&#38;&#34;</li></ul>\n");
  CHECK(report::render_line_chart("x", "y", {{"a", {{0, 0}, {50, 1}, {100, 0.5}}}}) ==
        Containing{"44.0,290.0 230.0,28.0 416.0,159.0"});
}

}  // namespace
}  // namespace patchcraft::tests
