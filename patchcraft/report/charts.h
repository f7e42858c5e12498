// Charts as inline SVG, each with its legend. Every argument is plain text.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace patchcraft::report {

enum class LineStyle {
  solid,
  markers,  // With a dot on each point.
  dashed,   // Thin and dashed.
  filled,   // The area under the line is filled.
};

struct Series {
  std::string name;
  std::vector<std::pair<double, double>> points = {};  // (x, y), finite.
  LineStyle style = LineStyle::solid;
};

// Both axes include zero. A point within 0.4 pixels of the previous one is omitted.
std::string render_line_chart(std::string_view x_label, std::string_view y_label,
                              const std::vector<Series>& series);

// `spokes` are the axis labels. A point of a series is (spoke index, percent).
std::string render_radar_chart(const std::vector<std::string>& spokes,
                               const std::vector<Series>& series);

// A value and its confidence interval, in percent. NaN is not drawn.
struct Estimate {
  double value;
  double low;
  double high;
};

// One group of bars with error bars for each category: estimates[category][series].
std::string render_bar_chart(std::string_view label, const std::vector<std::string>& categories,
                             const std::vector<std::string>& series_names,
                             const std::vector<std::vector<Estimate>>& estimates);

}  // namespace patchcraft::report
