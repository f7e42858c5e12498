// A recipe is everything that determines a run's result, except its data and its --init weights.
// Each one is a file in this directory and an entry in registry.{h,cc}.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "engine/optimizers/adam.h"
#include "patchcraft/models/model.h"
#include "patchcraft/models/paper/augmentation.h"
#include "patchcraft/training/batch_source.h"
#include "patchcraft/training/schedule.h"

namespace patchcraft {

// Values by flag name, as the command line gives them and a checkpoint stores them. Numbers
// round-trip exactly.
using RecipeOptions = std::map<std::string, std::string>;

// Binds a flag to a setting of a recipe.
struct RecipeField {
  std::string name;  // The flag without its dashes, and the key in a checkpoint.
  std::variant<uint64_t*, int64_t*, double*, std::string*> setting;
  double min_value;
  double max_value;
  const char* help;

  std::string format_value() const;

  // Throws std::invalid_argument if `text` is malformed or out of range.
  void parse_value(const std::string& text) const;
};

// The settings that all recipes have. Recipe::list_fields() describes each.
struct RecipeSettings {
  std::string name = {};
  uint64_t seed = 0;
  int64_t batch_size = 32;
  double holdout_fraction = 0.1;
  ModelConfig model = {};
  double head_init_stddev = 0.01;
  double first_norm_gamma_init = 1;
  AdamSettings adam = {};
  AugmentationConfig augmentation = {};
  ScheduleSettings schedule = {};
};

// The recipe, and the arguments of its functions, must outlive the objects that those functions
// return.
class Recipe {
 public:
  explicit Recipe(RecipeSettings defaults) : settings(std::move(defaults)) {}
  virtual ~Recipe() = default;

  // With random weights from `settings.seed`.
  virtual Model make_model() const;

  // Also applies head_init_stddev and first_norm_gamma_init. It requires the paper's layer names.
  Model make_rescaled_model() const;

  // The returned source starts at the step and the loader position in `state`.
  virtual BatchSource make_batch_source(const TrainingImages& images, const Architecture& network,
                                        const ScheduleState& state) const = 0;

  virtual std::unique_ptr<Schedule> make_schedule(ScheduleState& state,
                                                  int64_t epoch_size) const = 0;
  virtual std::unique_ptr<Optimizer> make_optimizer() const = 0;

  // Returns one field per flag. A subclass appends the fields of its own settings.
  virtual std::vector<RecipeField> list_fields();

  // Throws std::invalid_argument, naming the flags, if settings contradict each other.
  virtual void check_settings() const;

  RecipeSettings settings;
  RecipeOptions options;  // The value of every recipe flag. make_recipe() sets it.
};

}  // namespace patchcraft
