// The recipe "paper": the paper's network, augmentation and optimizer, with the learning-rate
// schedule of the authors' benchmark.
#include "kernels/shapes.h"
#include "patchcraft/training/recipes/registry.h"

namespace patchcraft {
namespace {

struct PlateauSettings {
  int64_t validation_limit = 5;  // Similar to `patience` in PyTorch's ReduceLROnPlateau.
  double initial_min_delta = 0.001;
  double min_delta = 0.002;
  double lr_divisor = 10;
  double min_lr = 1e-6;
};

// Divides the learning rate whenever the validation accuracy stops improving.
class PlateauSchedule : public Schedule {
 public:
  PlateauSchedule(ScheduleState& state, const RecipeSettings& settings, int64_t epoch_size,
                  const PlateauSettings& plateau)
      : Schedule(state, settings.schedule, epoch_size),
        batch_size_(settings.batch_size),
        plateau_(plateau) {}

  double get_learning_rate() const override { return state_.learning_rate; }

  int64_t count_steps_until_epoch(int64_t epoch_count) const override {
    return kernels::divide_rounding_up(epoch_count * epoch_size_ - state_.position, batch_size_);
  }

 private:
  bool validates_at_epoch_end() const override { return true; }

  void update_learning_rate(const Score& score) override {
    // Absorbs rounding errors, so that 0.901 >= 0.9 + 0.001 and 1e-3 / 1000 >= 1e-6.
    constexpr double kTolerance = 1e-12;
    const double min_delta =
        state_.lr_reduction_count == 0 ? plateau_.initial_min_delta : plateau_.min_delta;
    if (score.accuracy + kTolerance >= state_.plateau_best_accuracy + min_delta &&
        score.accuracy > state_.plateau_best_accuracy) {
      state_.plateau_best_accuracy = score.accuracy;
      state_.plateau_validation_count = 0;
    } else if (++state_.plateau_validation_count >= plateau_.validation_limit) {
      state_.plateau_validation_count = 0;
      const double reduced_rate = state_.learning_rate / plateau_.lr_divisor;
      state_.min_lr_reached = reduced_rate < plateau_.min_lr * (1 - kTolerance);
      if (state_.min_lr_reached) return;  // A run of fixed length continues at the current rate.
      state_.learning_rate = reduced_rate;
      ++state_.lr_reduction_count;
    }
  }

  int64_t batch_size_;
  PlateauSettings plateau_;
};

class PaperRecipe : public Recipe {
 public:
  PaperRecipe() : Recipe({.name = "paper"}) {}

  // One view of each augmented image per epoch, in shuffled order.
  BatchSource make_batch_source(const TrainingImages& images, const Architecture& network,
                                const ScheduleState& state) const override {
    const auto make_example = [this, &network](Image image, bool generated, Random& random) {
      image = augment_image(std::move(image), settings.augmentation, random);
      return Example{sample_benchmark_view(std::move(image), network, random), generated};
    };
    const auto loader = std::make_shared<Loader<Example>>(
        images.dataset.size(), settings.batch_size, settings.seed, images.thread_count,
        images.make_sample_reader(make_example), state.position, /*choose_sample=*/nullptr,
        images.shard, images.make_loader_hooks());
    return [loader, &network] {
      const auto [examples, unreadable_files, end_position] = loader->load_next_batch();
      return LoadedBatch{collate_examples(network, examples), unreadable_files, end_position};
    };
  }

  std::unique_ptr<Schedule> make_schedule(ScheduleState& state, int64_t epoch_size) const override {
    return std::make_unique<PlateauSchedule>(state, settings, epoch_size, plateau_);
  }

  Model make_model() const override { return make_rescaled_model(); }

  std::unique_ptr<Optimizer> make_optimizer() const override {
    return std::make_unique<Adam>(settings.adam);
  }

  std::vector<RecipeField> list_fields() override {
    std::vector<RecipeField> fields = Recipe::list_fields();
    // clang-format off
    fields.insert(fields.end(), {
        {"ablation", &settings.model.ablation, 0, 0, "Variant of the network: none, no-smash, no-boundary, no-contrast or no-hpf"},
        {"patience", &plateau_.validation_limit, 1, 1e6, "Validations without an improvement before the learning rate is reduced"},
        {"first-gain", &plateau_.initial_min_delta, 0, 1, "Minimum increase in accuracy that counts as an improvement, until the first reduction"},
        {"later-gain", &plateau_.min_delta, 0, 1, "Minimum increase in accuracy that counts as an improvement, after the first reduction"},
        {"lr-divisor", &plateau_.lr_divisor, 1.001, 1e6, "Divisor of the learning rate at each reduction"},
        {"min-lr", &plateau_.min_lr, 1e-30, 1, "Lower bound of the learning rate; a run without a fixed length ends there"},
    });
    // clang-format on
    return fields;
  }

 private:
  PlateauSettings plateau_;
};

}  // namespace

std::unique_ptr<Recipe> make_paper_recipe() {
  return std::make_unique<PaperRecipe>();
}

}  // namespace patchcraft
