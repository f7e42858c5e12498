// Makes recipes from flags.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "patchcraft/training/recipes/recipe.h"

namespace patchcraft {

// Each returns a recipe with its default settings.
std::unique_ptr<Recipe> make_paper_recipe();
std::unique_ptr<Recipe> make_robust_recipe();

// Applies `overrides` to a recipe's defaults. Without the key "recipe", selects the recipe with the
// architecture of `initial_config`, or else the only recipe that has one of the flags in
// `overrides`, or else the default recipe. The sizes and the ablation of `initial_config` replace
// the defaults. Throws std::invalid_argument, naming the flag, for a value that is malformed, out
// of range or inconsistent with another.
std::unique_ptr<const Recipe> make_recipe(RecipeOptions overrides,
                                          const ModelConfig* initial_config = nullptr);

// Returns `options` with the values of `overrides`. --steps and --epochs reset each other.
RecipeOptions apply_overrides(const RecipeOptions& options, RecipeOptions overrides);

struct RecipeFlag {
  std::string name;
  std::string help;
  bool is_numeric;
  std::string defaults;  // Such as "robust 128, paper 32".
};

// The flags of all recipes, for the help text and the report.
std::vector<RecipeFlag> list_recipe_flags();

}  // namespace patchcraft
