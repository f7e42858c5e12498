#include "patchcraft/training/recipes/recipe.h"

#include <algorithm>
#include <charconv>
#include <format>
#include <stdexcept>

#include "layers/layers.h"
#include "patchcraft/models/registry.h"

namespace patchcraft {
namespace {

template <typename T>
void parse_setting(const RecipeField& field, const std::string& text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const auto number = static_cast<double>(value);
  if (error != std::errc() || end != text.data() + text.size() ||
      !(number >= field.min_value && number <= field.max_value)) {
    throw std::invalid_argument(std::format(
        "--{}: expected {} from {:g} to {:g}, got {:?}", field.name,
        std::is_integral_v<T> ? "an integer" : "a number", field.min_value, field.max_value, text));
  }
}

void parse_setting(const RecipeField& /*field*/, const std::string& text, std::string& value) {
  value = text;
}

template <typename T>
void check_range(const char* prefix, T min_value, T max_value) {
  if (min_value <= max_value) return;
  throw std::invalid_argument(
      std::format("--{0}-min {1} is above --{0}-max {2}", prefix, min_value, max_value));
}

}  // namespace

std::string RecipeField::format_value() const {
  return std::visit([](const auto* value) { return std::format("{}", *value); }, setting);
}

void RecipeField::parse_value(const std::string& text) const {
  std::visit([&](auto* value) { parse_setting(*this, text, *value); }, setting);
}

Model Recipe::make_model() const {
  Model model(settings.model);
  Random random(settings.seed, /*stream=*/1);
  model.network->initialize(random);
  return model;
}

Model Recipe::make_rescaled_model() const {
  Model model = Recipe::make_model();
  NamedTensors parameters = model.network->parameters();
  for (float& weight : parameters.at("fc2.weight").mutable_values<float>())
    weight *= static_cast<float>(settings.head_init_stddev / Linear::kInitialWeightStddev);
  std::ranges::fill(parameters.at("group1_b.1.weight").mutable_values<float>(),
                    static_cast<float>(settings.first_norm_gamma_init));
  return model;
}

std::vector<RecipeField> Recipe::list_fields() {
  AdamSettings& adam = settings.adam;
  AugmentationConfig& augmentation = settings.augmentation;
  // clang-format off
  return {
      {"recipe", &settings.name, 0, 0, "Selects the network, the training procedure and the defaults of the flags below"},
      {"seed", &settings.seed, 0, 0x1p64, "Seed of the initial weights, the sample order, the augmentation and the holdout"},
      {"steps", &settings.schedule.step_count, 0, 1e12, "Number of training steps (0 without --epochs: until --min-lr is reached)"},
      {"epochs", &settings.schedule.epoch_count, 0, 1e6, "Number of epochs, instead of --steps"},
      {"batch", &settings.batch_size, 1, 4096, "Examples per step: images (paper) or patches (robust)"},
      {"patch", &settings.model.patch_size, 2, 1024, "Patch width and height in pixels"},
      {"mosaic", &settings.model.mosaic_size, 16, 1024, "Mosaic width and height in pixels"},
      {"linear-deviation", &settings.head_init_stddev, 0, 10, "Standard deviation of the linear head's initial weights"},
      {"first-gamma", &settings.first_norm_gamma_init, 0.01, 1000, "Initial gamma of the first BatchNorm layer"},
      {"lr", &adam.learning_rate, 0, 1e38, "Adam's learning rate"},
      {"beta1", &adam.beta1, 0, 0.999999, "Decay rate of Adam's first moment"},
      {"beta2", &adam.beta2, 0, 0.999999, "Decay rate of Adam's second moment"},
      {"adam-epsilon", &adam.epsilon, 1e-30, 1, "Constant added to the denominator of Adam's update"},
      {"weight-decay", &adam.weight_decay, 0, 100, "Decoupled weight decay, as in AdamW (robust: convolution weights only)"},
      {"downsample-probability", &augmentation.downsample_probability, 0, 1, "Probability of downsampling an example"},
      {"downsample-min", &augmentation.downsample_min, 0.01, 1, "Minimum downsampling scale"},
      {"downsample-max", &augmentation.downsample_max, 0.01, 1, "Maximum downsampling scale"},
      {"blur-probability", &augmentation.blur_probability, 0, 1, "Probability of a Gaussian blur, after downsampling"},
      {"blur-min", &augmentation.blur_min, 0, 15, "Minimum sigma of the blur, in pixels"},
      {"blur-max", &augmentation.blur_max, 0, 15, "Maximum sigma of the blur, in pixels"},
      {"jpeg-probability", &augmentation.jpeg_probability, 0, 1, "Probability of JPEG compression, after the blur"},
      {"jpeg-min", &augmentation.jpeg_min, 1, 100, "Minimum JPEG quality"},
      {"jpeg-max", &augmentation.jpeg_max, 1, 100, "Maximum JPEG quality"},
      {"holdout", &settings.holdout_fraction, 1e-6, 0.9, "Fraction of each class to validate on, if there is no validation set"},
      {"validation-steps", &settings.schedule.validation_interval, 1, 1e12, "Steps between validations (paper: rounded up to the end of an epoch)"},
  };
  // clang-format on
}

void Recipe::check_settings() const {
  if (settings.schedule.step_count > 0 && settings.schedule.epoch_count > 0)
    throw std::invalid_argument("give --steps or --epochs, not both");
  const AugmentationConfig& augmentation = settings.augmentation;
  check_range("downsample", augmentation.downsample_min, augmentation.downsample_max);
  check_range("blur", augmentation.blur_min, augmentation.blur_max);
  check_range("jpeg", augmentation.jpeg_min, augmentation.jpeg_max);
  make_architecture(settings.model);  // Throws for an invalid size or ablation.
}

}  // namespace patchcraft
