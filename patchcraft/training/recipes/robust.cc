// The recipe "robust", which trains the built-in model: one loss per independently augmented patch,
// balanced classes, Muon on the convolutions, and a trapezoidal learning-rate schedule.
#include <algorithm>
#include <limits>
#include <stdexcept>

#include "data/dataset/source_sampler.h"
#include "engine/optimizers/muon.h"
#include "kernels/shapes.h"
#include "patchcraft/training/recipes/patch_augmentation.h"
#include "patchcraft/training/recipes/registry.h"

namespace patchcraft {
namespace {

struct PatchSamplingSettings {
  int64_t shuffle_buffer_size = 2048;  // In images.
  int64_t patches_per_image = 48;
  double source_exponent = 0.5;  // See SourceSampler.
};

// The patches of one image, in one allocation: single patches would fragment the heap.
struct PatchStack {
  Image patches;
  bool generated;
};

// The batch source. Decoding an image takes as long as training on dozens of patches, so each
// decoded image yields many patches, and the patches of many images are shuffled together.
//
// Each fill of the buffer lasts for a fixed number of steps, so a run resumes by loading the same
// images again. Each shard loads, holds and shuffles only its own images.
class PatchShuffleBuffer {
 public:
  PatchShuffleBuffer(const TrainingImages& images, const RecipeSettings& settings,
                     const PatchSamplingSettings& sampling, const ScheduleState& state)
      : images_(images),
        settings_(settings),
        patches_per_image_(sampling.patches_per_image),
        batch_sizes_(compute_shard_sizes(settings.batch_size, images.shard.count)),
        image_count_(compute_image_count(sampling.shuffle_buffer_size)),
        steps_per_fill_(compute_steps_per_fill()),
        step_(state.step),
        start_position_(state.position),
        sampler_(images.dataset, sampling.source_exponent),
        loader_(
            images.dataset.size(), image_count_, settings.seed, images.thread_count,
            images.make_sample_reader(std::bind_front(&PatchShuffleBuffer::sample_patches, this)),
            start_position_,
            [this](int64_t position) { return sample_image_index(position % 2 == 1, position); },
            images.shard, make_loader_hooks()) {}

  LoadedBatch load_batch(const Architecture& network) {
    std::vector<UnreadableFile> unreadable_files;
    if (stacks_.empty()) unreadable_files = fill_buffer();
    const int64_t batch_size = batch_sizes_[images_.shard.index];
    std::vector<Example> examples;
    for (int64_t i = 0; i < batch_size; ++i)
      examples.push_back(get_example(patch_order_[step_ % steps_per_fill_ * batch_size + i]));
    if (++step_ % steps_per_fill_ == 0) {
      stacks_.clear();
      start_position_ = end_position_;
    }
    return {collate_examples(network, examples), unreadable_files, start_position_};
  }

 private:
  // Offsets that keep these random streams distinct from the loader's.
  enum RandomStream : uint64_t {
    kSampleStream = uint64_t{3} << 62,
    kShuffleStream = uint64_t{7} << 61
  };

  // Each shard needs enough patches for one step, and an image of each class.
  int64_t compute_image_count(int64_t requested_count) const {
    const int64_t min_per_shard =
        std::max<int64_t>(kernels::divide_rounding_up(batch_sizes_[0], patches_per_image_), 2);
    return std::max(std::min(requested_count, images_.dataset.size()),
                    min_per_shard * images_.shard.count);
  }

  int64_t compute_steps_per_fill() const {
    const std::vector<int64_t> counts = compute_shard_sizes(image_count_, images_.shard.count);
    int64_t step_count = std::numeric_limits<int64_t>::max();
    for (int shard = 0; shard < images_.shard.count; ++shard)
      step_count = std::min(step_count, counts[shard] * patches_per_image_ / batch_sizes_[shard]);
    return step_count;
  }

  int64_t sample_image_index(bool generated, int64_t position) const {
    Random random(settings_.seed, kSampleStream + position);
    return sampler_.sample_index(generated, random);
  }

  // The classes alternate by position, and a replacement from the same class keeps them balanced.
  LoaderHooks make_loader_hooks() const {
    LoaderHooks hooks = images_.make_loader_hooks();
    if (!images_.replaces_within_class) return hooks;
    hooks.choose_replacement = [this](int64_t failed_index, int64_t position) {
      return sample_image_index(images_.dataset.samples[failed_index].generated, position);
    };
    return hooks;
  }

  PatchStack sample_patches(Image image, bool generated, Random& random) const {
    return {sample_augmented_patches(std::move(image), settings_.model.patch_size,
                                     patches_per_image_, settings_.augmentation, random),
            generated};
  }

  std::vector<UnreadableFile> fill_buffer() {
    Loader<PatchStack>::Batch loaded = loader_.load_next_batch();
    stacks_ = std::move(loaded.items);
    end_position_ = loaded.end_position;
    patch_order_ = Random(settings_.seed, kShuffleStream + start_position_ + images_.shard.index)
                       .sample_permutation(std::ssize(stacks_) * patches_per_image_);
    return loaded.unreadable_files;
  }

  Example get_example(int64_t patch_index) const {
    const PatchStack& stack = stacks_[patch_index / patches_per_image_];
    const int64_t size = settings_.model.patch_size;
    Image patch(size, size);
    std::copy_n(stack.patches.pixel(patch_index % patches_per_image_ * size), patch.bytes().size(),
                patch.pixel(0));
    return {make_view(std::move(patch)), stack.generated};
  }

  const TrainingImages& images_;
  const RecipeSettings& settings_;
  int64_t patches_per_image_;
  std::vector<int64_t> batch_sizes_;  // By shard.
  int64_t image_count_;               // Per fill, over all shards.
  int64_t steps_per_fill_;
  int64_t step_;
  int64_t start_position_;  // The loader's positions before and after the current fill.
  int64_t end_position_ = 0;
  std::vector<PatchStack> stacks_;
  std::vector<int64_t> patch_order_;
  SourceSampler sampler_;
  Loader<PatchStack> loader_;  // Last, because its threads use the other members.
};

// A linear warm-up, a constant rate, and a linear decay to zero over the second half. The first
// half does not depend on the run's length, so --resume can still change the length during that
// half.
class TrapezoidalSchedule : public Schedule {
 public:
  TrapezoidalSchedule(ScheduleState& state, const RecipeSettings& settings, int64_t epoch_size,
                      int64_t patches_per_image)
      : Schedule(state, settings.schedule, epoch_size),
        batch_size_(settings.batch_size),
        patches_per_epoch_(epoch_size * patches_per_image) {}

  double get_learning_rate() const override {
    constexpr double kWarmupStepCount = 50;
    const auto step = static_cast<double>(state_.step);
    const auto step_count = static_cast<double>(state_.step + count_remaining_steps());
    return state_.learning_rate *
           std::min({(step + 1) / kWarmupStepCount, 1.0, 2 * (1 - step / step_count)});
  }

  int64_t count_steps_until_epoch(int64_t epoch_count) const override {
    return kernels::divide_rounding_up(epoch_count * patches_per_epoch_, batch_size_) - state_.step;
  }

 private:
  int64_t batch_size_;
  int64_t patches_per_epoch_;
};

// Muon with weight decay on the convolution weights, and Adam without it on all other parameters.
class MuonWithAdam : public Optimizer {
 public:
  MuonWithAdam(const AdamSettings& settings, double muon_ratio)
      : muon_({.weight_decay = settings.weight_decay}),
        adam_({settings.learning_rate, settings.beta1, settings.beta2, settings.epsilon,
               /*weight_decay=*/0}),
        muon_ratio_(muon_ratio) {
    muon_.set_learning_rate(settings.learning_rate * muon_ratio);
  }

  void step(const NamedTensors& parameters, const NamedTensors& gradients) override {
    muon_.step(select_tensors(parameters, /*for_muon=*/true), gradients);
    adam_.step(select_tensors(parameters, /*for_muon=*/false), gradients);
  }

  void set_learning_rate(double learning_rate) override {
    muon_.set_learning_rate(learning_rate * muon_ratio_);
    adam_.set_learning_rate(learning_rate);
  }

  OptimizerState state_dict() const override {
    OptimizerState state = adam_.state_dict();
    state.tensors.merge(muon_.state_dict().tensors);
    return state;
  }

  void load_state_dict(const OptimizerState& state, const NamedTensors& parameters) override {
    muon_.load_state_dict({state.step_count, select_tensors(state.tensors, /*for_muon=*/true)},
                          select_tensors(parameters, /*for_muon=*/true));
    adam_.load_state_dict({state.step_count, select_tensors(state.tensors, /*for_muon=*/false)},
                          select_tensors(parameters, /*for_muon=*/false));
  }

 private:
  // Only convolution weights, and their momenta, have four axes.
  static NamedTensors select_tensors(NamedTensors tensors, bool for_muon) {
    std::erase_if(tensors,
                  [&](const auto& entry) { return (entry.second.rank() == 4) != for_muon; });
    return tensors;
  }

  Muon muon_;
  Adam adam_;
  double muon_ratio_;
};

class RobustRecipe : public Recipe {
 public:
  RobustRecipe()
      : Recipe({.name = "robust",
                .batch_size = 128,
                .model = {.patch_size = 64, .mosaic_size = 320, .architecture = "patchwise"},
                .first_norm_gamma_init = 16,
                .adam = {.beta2 = 0.99, .weight_decay = 0.1},
                .augmentation = {.downsample_probability = 0.32,
                                 .downsample_min = 0.35,
                                 .downsample_max = 0.85,
                                 .blur_probability = 0.05,
                                 .blur_min = 0.3,
                                 .jpeg_probability = 0.6,
                                 .jpeg_min = 72,
                                 .jpeg_max = 98},
                .schedule = {.step_count = 26000, .validation_interval = 8000}}) {}

  BatchSource make_batch_source(const TrainingImages& images, const Architecture& network,
                                const ScheduleState& state) const override {
    const auto buffer = std::make_shared<PatchShuffleBuffer>(images, settings, sampling_, state);
    return [buffer, &network] { return buffer->load_batch(network); };
  }

  std::unique_ptr<Schedule> make_schedule(ScheduleState& state, int64_t epoch_size) const override {
    return std::make_unique<TrapezoidalSchedule>(state, settings, epoch_size,
                                                 sampling_.patches_per_image);
  }

  Model make_model() const override { return make_rescaled_model(); }

  std::unique_ptr<Optimizer> make_optimizer() const override {
    return std::make_unique<MuonWithAdam>(settings.adam, muon_ratio_);
  }

  std::vector<RecipeField> list_fields() override {
    std::vector<RecipeField> fields = Recipe::list_fields();
    // clang-format off
    fields.insert(fields.end(), {
        {"muon-ratio", &muon_ratio_, 0, 1000, "Muon's learning rate for the convolution weights, as a multiple of --lr"},
        {"pool", &sampling_.shuffle_buffer_size, 2, 65536, "Size of the shuffle buffer: the number of images whose patches are shuffled together"},
        {"patches-per-image", &sampling_.patches_per_image, 1, 4096, "Patches sampled each time that an image is decoded"},
        {"source-exponent", &sampling_.source_exponent, 0, 1, "A source's sampling weight is its image count raised to this power"},
    });
    // clang-format on
    return fields;
  }

  void check_settings() const override {
    if (settings.schedule.step_count == 0 && settings.schedule.epoch_count == 0)
      throw std::invalid_argument("the recipe robust needs a length: --steps or --epochs above 0");
    Recipe::check_settings();
  }

 private:
  double muon_ratio_ = 2;
  PatchSamplingSettings sampling_;
};

}  // namespace

std::unique_ptr<Recipe> make_robust_recipe() {
  return std::make_unique<RobustRecipe>();
}

}  // namespace patchcraft
