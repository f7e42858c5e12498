#include "patchcraft/report/training_report.h"

#include <format>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "patchcraft/report/charts.h"
#include "patchcraft/report/page.h"
#include "patchcraft/training/recipes/registry.h"

namespace patchcraft {
namespace {

struct Curves {
  report::Series loss{"training"};
  report::Series validation_loss{"validation", {}, report::LineStyle::markers};
  report::Series accuracy{"validation", {}, report::LineStyle::markers};
};

// Each point of the training loss is the mean of `window_size` steps.
Curves read_curves(const std::string& log_path, int64_t window_size) {
  Curves curves;
  double loss_sum = 0;
  int64_t step_count = 0;
  std::ifstream lines(log_path);
  for (std::string line; std::getline(lines, line);) {
    const auto record = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (record.contains("validation_loss")) {
      curves.validation_loss.points.emplace_back(record.at("step"), record.at("validation_loss"));
      curves.accuracy.points.emplace_back(record.at("step"),
                                          100 * record.at("validation_accuracy").get<double>());
    } else if (record.contains("loss")) {
      loss_sum += record.at("loss").get<double>();
      if (++step_count % window_size == 0)
        curves.loss.points.emplace_back(
            record.at("step"), std::exchange(loss_sum, 0) / static_cast<double>(window_size));
    }
  }
  return curves;
}

}  // namespace

std::string render_training_report(const std::string& log_path, const Checkpoint& state,
                                   const std::vector<std::string>& notes) {
  const ScheduleState& schedule = state.schedule;
  const int64_t window_size = 1 + schedule.step / 400;
  const Curves curves = read_curves(log_path, window_size);

  std::vector<std::string> summary_lines = notes;
  summary_lines.push_back(
      std::format("{} steps; the learning rate is {:g}", schedule.step, schedule.learning_rate));
  if (schedule.best_step > 0) {
    summary_lines.push_back(std::format(
        "the best model is from step {}: validation accuracy {:.1f} %, loss {:.4f}",
        schedule.best_step, 100 * schedule.best_score.accuracy, schedule.best_score.loss));
  }
  summary_lines.push_back(
      std::format("{} unreadable files were skipped", state.data.count_unreadable_files()));

  std::vector<std::vector<std::string>> settings;
  for (const RecipeFlag& flag : list_recipe_flags())
    settings.push_back({"--" + flag.name, state.recipe->options.at(flag.name)});

  const std::string loss_figure = report::render_figure(
      report::render_line_chart("step", "cross-entropy", {curves.loss, curves.validation_loss}),
      window_size > 1 ? std::format("Loss. A training point is the mean of {} steps.", window_size)
                      : "Loss.");
  const std::string accuracy_figure = report::render_figure(
      report::render_line_chart("step", "percent", {curves.accuracy}), "Accuracy.");
  return report::render_page(
      "PatchCraft training run",
      report::render_list(summary_lines) +
          report::render_section("Curves", report::render_grid(loss_figure + accuracy_figure)) +
          report::render_section("Recipe", report::render_table({"flag", "value"}, settings)));
}

}  // namespace patchcraft
