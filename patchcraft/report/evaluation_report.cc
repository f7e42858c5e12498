#include "patchcraft/report/evaluation_report.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <format>

#include "base/files.h"
#include "base/text.h"
#include "data/image/decode.h"
#include "patchcraft/evaluation/benchmark.h"
#include "patchcraft/report/charts.h"
#include "patchcraft/report/images.h"
#include "patchcraft/report/result_tables.h"

namespace patchcraft::report {
namespace {

// A chart with more lines or spokes is illegible.
constexpr size_t kMaxChartSetCount = 24;

std::string format_series_name(const Scores& scores, const DistortionScores& distortion) {
  return escape_for_terminal(scores.detector) +
         (distortion.distortion == "none" ? "" : ", " + escape_for_terminal(distortion.distortion));
}

// For a test set of the paper's benchmark, returns the paper's name, which is shorter than the
// directory name.
std::string get_display_name(const std::string& set) {
  const std::optional<int> index = set.contains('/') ? std::nullopt : find_benchmark_set(set);
  return index ? std::string(kBenchmarkSets[*index]) : escape_for_terminal(set);
}

std::string render_text_table(const TextTable& table) {
  return render_number_table(table.title, table.rows, table.summary_row_count);
}

std::string render_result_tables(const std::vector<ResultTable>& tables) {
  std::string html;
  for (const ResultTable& table : tables) html += render_text_table(format_result_table(table));
  for (const std::string& line : build_legend(tables)) html += render_paragraph(line, "note");
  return html;
}

// Plots the test sets that every detector has results for, if there are three or more. Otherwise
// plots all test sets and omits the published results.
std::string render_radar_figure(const Leaderboard& leaderboard, const std::string& title) {
  const bool uses_shared_sets = std::ranges::count(leaderboard.is_set_shared, true) >= 3;
  std::vector<Series> series;
  std::vector<std::string> spokes;
  for (const LeaderboardEntry& entry : leaderboard.entries) {
    if (entry.is_published && !uses_shared_sets) continue;
    Series& line = series.emplace_back(format_detector_label(entry));
    if (entry.is_published) line.style = LineStyle::dashed;
    spokes.clear();
    for (size_t set = 0; set < leaderboard.sets.size(); ++set) {
      if (uses_shared_sets && !leaderboard.is_set_shared[set]) continue;
      if (!std::isnan(entry.values[set]))
        line.points.emplace_back(spokes.size(), 100 * entry.values[set]);
      spokes.push_back(get_display_name(leaderboard.sets[set]));
    }
  }
  if (spokes.size() < 3 || spokes.size() > kMaxChartSetCount) return "";
  return render_figure(render_radar_chart(spokes, series), title + ", in percent.");
}

std::string render_leaderboards(const std::vector<ResultTable>& results) {
  std::string note;
  std::string figures;
  std::string tables;
  for (const Leaderboard& leaderboard : build_leaderboards(results)) {
    const TextTable table = format_leaderboard(leaderboard);
    if (leaderboard.has_published()) note = render_paragraph(kPublishedNote, "note");
    if (leaderboard.metric == kAccuracy) figures += render_radar_figure(leaderboard, table.title);
    if (leaderboard.entries.size() > 1) tables += render_text_table(table);
  }
  return note + render_grid(figures) + tables;
}

struct CurveSet {
  std::vector<Series> roc;
  std::vector<Series> precision_recall;

  void add_curves(const std::string& name, const std::vector<LabelledScore>& scores) {
    const RankedScores ranking(scores, {});
    const Metrics metrics = ranking.compute_metrics();
    if (std::isnan(metrics[kAuc])) return;
    roc.emplace_back(name + " (AUC " + format_percent(metrics[kAuc]) + ")",
                     ranking.compute_roc_curve());
    precision_recall.emplace_back(name + " (AP " + format_percent(metrics[kAveragePrecision]) + ")",
                                  ranking.compute_precision_recall_curve());
  }

  std::string render_figures(const std::string& subject) const {
    if (roc.empty()) return "";
    return render_figure(render_line_chart("false positive rate", "true positive rate", roc),
                         "ROC curves of " + subject) +
           render_figure(render_line_chart("recall", "precision", precision_recall),
                         "Precision and recall of " + subject);
  }
};

// Plots one curve per test set, for the first distortion only.
std::string render_set_curves(const Scores& scores) {
  const DistortionScores& distortion = scores.distortions.front();
  if (scores.data.sets.size() > kMaxChartSetCount) return "";
  std::vector<ScoreGroup> sets = group_scores_by_set(scores.data, distortion);
  const ScoreGroup shared_real = select_shared_real_scores(scores.data, distortion, sets);
  CurveSet curves;
  for (size_t set = 0; set < sets.size(); ++set) {
    if (sets[set].real_count == 0) sets[set].scores.append_range(shared_real.scores);
    curves.add_curves(get_display_name(scores.data.sets[set]), sets[set].scores);
  }
  if (curves.roc.size() < 2) return "";
  return curves.render_figures("each set: " + format_series_name(scores, distortion) + ".");
}

// `images` are weighted by source.
std::string render_histogram(const Scores& scores, const std::string& name,
                             const std::vector<LabelledScore>& images) {
  if (images.empty()) return "";
  const double threshold = scores.properties.threshold;
  const int bin_count = std::clamp(static_cast<int>(2 * std::sqrt(images.size())), 10, 50);
  const auto [lowest, highest] = std::ranges::minmax(images, {}, &LabelledScore::score);
  const double min_score = std::min(lowest.score, threshold - 0.5);
  const double max_score = std::max(highest.score, threshold + 0.5);
  const double bin_width = max_score / bin_count - min_score / bin_count;
  std::vector<Series> series;
  for (const bool generated : {false, true}) {
    std::vector<double> percent(bin_count);
    for (const LabelledScore& image : images) {
      if (image.generated != generated) continue;
      const int bin = static_cast<int>(image.score / bin_width - min_score / bin_width);
      percent[std::clamp(bin, 0, bin_count - 1)] +=
          200 * image.weight;  // Each class's weights sum to 0.5.
    }
    Curve outline = {{min_score, 0}};
    for (int bin = 0; bin < bin_count; ++bin) {
      for (const double edge : {bin, bin + 1})
        outline.emplace_back(std::lerp(min_score, max_score, edge / bin_count), percent[bin]);
    }
    outline.emplace_back(max_score, 0);
    series.emplace_back(get_class_name(generated), outline, LineStyle::filled);
  }
  return render_figure(
      render_line_chart(scores.unit, "percent of the class", series),
      std::format("{}. A score above {:g} is classified as generated.", name, threshold));
}

std::string render_accuracy_by_distortion(const std::vector<ResultTable>& tables,
                                          const std::string& detector) {
  std::vector<std::string> distortions;
  std::vector<std::vector<Estimate>> estimates;
  bool has_intervals = false;
  for (const ResultTable& table : tables) {
    if (table.detector != detector) continue;
    const ResultRow& mean_row = table.rows.back();
    const auto& [low, high] = mean_row.intervals;
    has_intervals |= !std::isnan(low[kAccuracy]);
    distortions.push_back(escape_for_terminal(table.distortion));
    std::vector<Estimate>& bars = estimates.emplace_back();
    for (const Metric metric : {kRealAccuracy, kFakeAccuracy, kAccuracy})
      bars.push_back({100 * mean_row.metrics[metric], 100 * low[metric], 100 * high[metric]});
  }
  return render_figure(
      render_bar_chart("accuracy, percent", distortions, {"real", "generated", "both"}, estimates),
      std::format("{}: the mean over the sets{}.", escape_for_terminal(detector),
                  has_intervals ? ", with 95 % intervals" : ""));
}

// The most confident errors of one class, for the first distortion.
std::string render_misclassified_images(const Scores& scores, bool generated, int64_t max_pixels) {
  constexpr size_t kMaxCardCount = 14;
  const DistortionScores& distortion = scores.distortions.front();
  const double sign = generated ? 1 : -1;
  std::vector<std::pair<double, int64_t>> errors;  // (sign * score, sample index)
  for (const auto& [index, value, is_flagged] : distortion.scores) {
    if (std::isnan(value) || scores.data.samples[index].generated != generated) continue;
    if ((value > scores.properties.threshold) != generated)
      errors.emplace_back(sign * value, index);
  }
  std::ranges::sort(errors);
  std::string cards;
  for (const auto& [signed_score, index] :
       std::span(errors).first(std::min(errors.size(), kMaxCardCount))) {
    const std::string path = scores.data.get_path(index);
    const auto thumbnail = catch_file_error([&] {
      if (!std::filesystem::is_regular_file(path)) throw std::runtime_error("file not found");
      return make_thumbnail(read_image(path, {max_pixels}).image, path);
    });
    cards += render_card(
        {thumbnail.value_or(""), std::format("{} {:.3g}", scores.unit, sign * signed_score),
         get_class_name(!generated), scores.data.samples[index].path, thumbnail.error_or("")});
  }
  const std::string caption = std::format(
      "{}: {}, but classified as {} ({} in all)", format_series_name(scores, distortion),
      get_class_name(generated), get_class_name(!generated), errors.size());
  return render_paragraph(caption, "caption") + render_grid(cards, "cards");
}

}  // namespace

std::string render_evaluation_report(const Evaluation& evaluation, int64_t max_pixels) {
  CurveSet pooled_curves;
  std::string set_curves;
  std::string histograms;
  std::string bars;
  std::string errors;
  for (const Scores& scores : evaluation.detectors) {
    for (const DistortionScores& distortion : scores.distortions) {
      const std::string name = format_series_name(scores, distortion);
      const ScoreGroup images = weight_scores_by_source(scores.data, distortion);
      histograms += render_histogram(scores, name, images.scores);
      if (!scores.properties.is_binary) pooled_curves.add_curves(name, images.scores);
    }
    if (!scores.properties.is_binary) set_curves += render_set_curves(scores);
    bars += render_accuracy_by_distortion(evaluation.tables, scores.detector);
    errors += render_misclassified_images(scores, false, max_pixels) +
              render_misclassified_images(scores, true, max_pixels);
  }
  const std::string curves =
      pooled_curves.render_figures("all images, weighted as in the row \u201call\u201d.") +
      set_curves;
  return render_page(
      kEvaluationTitle,
      render_list(evaluation.notes) +
          render_section("Results", render_result_tables(evaluation.tables)) +
          render_section("Sets and detectors", render_leaderboards(evaluation.tables)) +
          render_section("ROC and precision-recall curves", render_grid(curves)) +
          render_section("Score histograms", render_grid(histograms)) +
          render_section("Accuracy by distortion", render_grid(bars)) +
          render_section("Most confident errors", errors) +
          render_section("Settings",
                         render_table({"setting", "value"}, format_settings(evaluation))));
}

}  // namespace patchcraft::report
