#include "patchcraft/training/recipes/registry.h"

#include <algorithm>
#include <array>
#include <format>
#include <ranges>
#include <stdexcept>

#include "base/text.h"

namespace patchcraft {
namespace {

// The first one is the default.
constexpr std::array kRecipeFactories = {make_robust_recipe, make_paper_recipe};

// A recipe with its default settings, and the fields that change them.
struct RecipeEntry {
  std::unique_ptr<Recipe> recipe;
  std::vector<RecipeField> fields = recipe->list_fields();
  std::string name = recipe->settings.name;

  const RecipeField* find_field(const std::string& field_name) const {
    const auto field = std::ranges::find(fields, field_name, &RecipeField::name);
    return field == fields.end() ? nullptr : &*field;
  }
};

std::vector<RecipeEntry> make_entries() {
  std::vector<RecipeEntry> entries;
  for (const auto factory : kRecipeFactories) entries.push_back({factory()});
  return entries;
}

std::vector<RecipeEntry*> find_recipes_with_flag(std::vector<RecipeEntry>& entries,
                                                 const std::string& flag) {
  std::vector<RecipeEntry*> owners;
  for (RecipeEntry& entry : entries) {
    if (entry.find_field(flag) != nullptr) owners.push_back(&entry);
  }
  return owners;
}

RecipeEntry& select_entry(std::vector<RecipeEntry>& entries, const RecipeOptions& overrides,
                          const ModelConfig* initial_config) {
  if (const auto name = overrides.find("recipe"); name != overrides.end()) {
    const auto entry = std::ranges::find(entries, name->second, &RecipeEntry::name);
    if (entry != entries.end()) return *entry;
    throw std::invalid_argument(std::format(
        "--recipe: expected {}, got {:?}",
        join(entries | std::views::transform(&RecipeEntry::name), " or "), name->second));
  }
  if (initial_config != nullptr) {
    for (RecipeEntry& entry : entries) {
      if (entry.recipe->settings.model.architecture == initial_config->architecture) return entry;
    }
    throw std::invalid_argument(std::format("--init: no recipe trains the architecture {:?}",
                                            initial_config->architecture));
  }
  for (const std::string& flag : overrides | std::views::keys) {
    if (const auto owners = find_recipes_with_flag(entries, flag); owners.size() == 1)
      return *owners.front();
  }
  return entries.front();
}

// A checkpoint stores the flags of the other recipes too, so their default values are accepted.
void check_unused_flag(std::vector<RecipeEntry>& entries, const std::string& flag,
                       const std::string& text) {
  const std::vector<RecipeEntry*> owners = find_recipes_with_flag(entries, flag);
  if (owners.empty()) throw std::invalid_argument(std::format("unknown setting {:?}", flag));
  const RecipeField& field = *owners.front()->find_field(flag);
  const std::string default_value = field.format_value();
  field.parse_value(text);
  if (field.format_value() == default_value) return;
  throw std::invalid_argument(
      std::format("--{} is a setting of --recipe {}", flag, owners.front()->name));
}

}  // namespace

std::unique_ptr<const Recipe> make_recipe(RecipeOptions overrides,
                                          const ModelConfig* initial_config) {
  std::vector<RecipeEntry> entries = make_entries();
  RecipeEntry& selected = select_entry(entries, overrides, initial_config);
  if (initial_config != nullptr) {
    overrides.insert({{"patch", std::to_string(initial_config->patch_size)},
                      {"mosaic", std::to_string(initial_config->mosaic_size)},
                      {"ablation", initial_config->ablation}});
  }
  for (const auto& [flag, text] : apply_overrides({}, std::move(overrides))) {
    const RecipeField* field = selected.find_field(flag);
    field != nullptr ? field->parse_value(text) : check_unused_flag(entries, flag, text);
  }
  selected.recipe->check_settings();
  for (const RecipeEntry& entry : entries) {
    for (const RecipeField& field : entry.fields) {
      if (&entry == &selected || !selected.recipe->options.contains(field.name))
        selected.recipe->options[field.name] = field.format_value();
    }
  }
  return std::move(selected.recipe);
}

RecipeOptions apply_overrides(const RecipeOptions& options, RecipeOptions overrides) {
  if (overrides.contains("steps") || overrides.contains("epochs"))
    overrides.insert({{"steps", "0"}, {"epochs", "0"}});
  overrides.insert_range(options);  // insert() keeps the value of an existing key.
  return overrides;
}

std::vector<RecipeFlag> list_recipe_flags() {
  std::vector<RecipeEntry> entries = make_entries();
  std::vector<RecipeFlag> flags;
  for (const RecipeEntry& entry : entries) {
    for (const RecipeField& field : entry.fields) {
      const std::vector<RecipeEntry*> owners = find_recipes_with_flag(entries, field.name);
      if (owners.front() != &entry) continue;
      std::string defaults = field.format_value();
      std::vector<std::string> labeled_defaults;
      bool is_uniform = true;
      for (const RecipeEntry* owner : owners) {
        const std::string value = owner->find_field(field.name)->format_value();
        labeled_defaults.push_back(owner->name + " " + value);
        is_uniform &= value == defaults;
      }
      if (owners.size() == 1) defaults += std::format("; {} only", entry.name);
      if (!is_uniform) defaults = join(labeled_defaults, ", ");
      flags.push_back(
          {field.name, field.help, !std::holds_alternative<std::string*>(field.setting), defaults});
    }
  }
  RecipeFlag& recipe_flag = flags.front();
  recipe_flag.defaults = entries.front().name;
  recipe_flag.help += ": " + join(entries | std::views::transform(&RecipeEntry::name), " or ");
  return flags;
}

}  // namespace patchcraft
