#include "patchcraft/report/charts.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numbers>

#include "patchcraft/report/page.h"

namespace patchcraft::report {
namespace {

using Point = std::pair<double, double>;

constexpr double kWidth = 440;
constexpr const char* kGridColor = "#e4e4e4";

// Starts with the Okabe-Ito palette, which is distinguishable with colour blindness.
constexpr const char* kColors[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                   "#e69f00", "#56b4e9", "#1c1c1c", "#882255",
                                   "#999933", "#332288", "#888888", "#8c510a"};

const char* get_series_color(size_t series_index) {
  return kColors[series_index % std::size(kColors)];
}

// SVG attributes. A series that reuses a colour is dotted.
std::string format_stroke(size_t series_index, LineStyle style) {
  const bool is_dashed = style == LineStyle::dashed;
  return std::format(
      R"(stroke="{}" stroke-width="{}" stroke-linejoin="round" stroke-dasharray="{}" fill="{}" fill-opacity="0.25")",
      get_series_color(series_index), is_dashed ? 1 : 2,
      is_dashed                           ? "4 2"
      : series_index < std::size(kColors) ? "none"
                                          : "2 3",
      style == LineStyle::filled ? get_series_color(series_index) : "none");
}

// Maps values to pixels. The ticks are multiples of 1, 2 or 5 times a power of ten.
struct Axis {
  Axis(double min_value, double max_value, double start_pixel, double end_pixel)
      : start_pixel(start_pixel), end_pixel(end_pixel) {
    if (!(max_value > min_value)) max_value = min_value + 1;
    const double min_step = std::max(max_value / 6 - min_value / 6, 1e-300);
    const double power_of_ten = std::pow(10, std::floor(std::log10(min_step)));
    for (const double factor : {10, 5, 2, 1}) {
      if (min_step <= factor * power_of_ten) step = factor * power_of_ten;
    }
    first_tick = static_cast<int>(std::floor(min_value / step + 1e-9));
    last_tick = std::max(static_cast<int>(std::ceil(max_value / step - 1e-9)), first_tick + 1);
  }

  double to_pixel(double value) const {
    return start_pixel +
           (end_pixel - start_pixel) * (value / step - first_tick) / (last_tick - first_tick);
  }

  double start_pixel;
  double end_pixel;
  double step = 1;
  int first_tick;  // In multiples of `step`.
  int last_tick;
};

class SvgBuilder {
 public:
  void add_text(Point position, const char* anchor, std::string_view text) {
    svg_ += std::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="#444">{}</text>)",
                        position.first, position.second, anchor, escape_html(text));
  }

  void add_polyline(const std::vector<Point>& points, const std::string& stroke) {
    svg_ += "<polyline points=\"";
    for (const auto& [x, y] : points) svg_ += std::format("{:.1f},{:.1f} ", x, y);
    svg_ += std::format("\" {}/>", stroke);
  }

  void add_grid_line(const std::vector<Point>& points, const char* color = kGridColor) {
    add_polyline(points, std::format(R"(stroke="{}" fill="none")", color));
  }

  void add_marker(Point position, const char* color) {
    svg_ += std::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"/>)", position.first,
                        position.second, color);
  }

  // Grid lines from `top` to `bottom`, with tick labels and `label` below.
  void add_x_axis(const Axis& x, double top, double bottom, std::string_view label) {
    for (int tick = x.first_tick; tick <= x.last_tick; ++tick) {
      const double left = x.to_pixel(tick * x.step);
      add_grid_line({{left, top}, {left, bottom}}, tick == 0 ? "#888" : kGridColor);
      add_text({left, bottom + 17}, "middle", std::format("{:g}", tick * x.step));
    }
    add_text({(x.start_pixel + x.end_pixel) / 2, bottom + 36}, "middle", label);
  }

  std::string render(double height, std::string_view description,
                     const std::vector<Series>& series) const {
    std::string legend;
    for (size_t i = 0; i < series.size(); ++i) {
      legend += std::format(R"(<span><svg viewBox="0 0 22 10"><path d="{}" {}/></svg>{}</span>)",
                            series[i].style == LineStyle::filled ? "M1 1H21V9H1Z" : "M0 5H22",
                            format_stroke(i, series[i].style), escape_html(series[i].name));
    }
    return std::format(
        R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg><div class="legend">{}</div>)",
        kWidth, height, escape_html(description), svg_, legend);
  }

 private:
  std::string svg_;
};

std::vector<Point> decimate_points(const Series& series, const Axis& x, const Axis& y) {
  std::vector<Point> pixels;
  for (const Point& point : series.points) {
    const Point pixel{x.to_pixel(point.first), y.to_pixel(point.second)};
    if (pixels.empty() || &point == &series.points.back() ||
        std::hypot(pixel.first - pixels.back().first, pixel.second - pixels.back().second) >= 0.4) {
      pixels.push_back(pixel);
    }
  }
  return pixels;
}

// Shortens `name` to about `max_size` bytes by replacing its start with an ellipsis, because paths
// differ at the end. Does not split a UTF-8 character.
std::string truncate_prefix(const std::string& name, size_t max_size) {
  if (name.size() <= max_size) return name;
  size_t start = name.size() - max_size + 1;
  while ((name[start] & 0xc0) == 0x80) ++start;
  return "\u2026" + name.substr(start);
}

}  // namespace

std::string render_line_chart(std::string_view x_label, std::string_view y_label,
                              const std::vector<Series>& series) {
  Point min_value;
  Point max_value;
  for (const Series& line : series) {
    for (const auto& [x, y] : line.points) {
      min_value = {std::min(min_value.first, x), std::min(min_value.second, y)};
      max_value = {std::max(max_value.first, x), std::max(max_value.second, y)};
    }
  }
  const Axis x(min_value.first, max_value.first, 44, kWidth - 24);
  const Axis y(min_value.second, max_value.second, 290, 28);
  SvgBuilder svg;
  svg.add_x_axis(x, y.end_pixel, y.start_pixel, x_label);
  for (int tick = y.first_tick; tick <= y.last_tick; ++tick) {
    const double top = y.to_pixel(tick * y.step);
    svg.add_grid_line({{x.start_pixel, top}, {x.end_pixel, top}}, tick == 0 ? "#888" : kGridColor);
    svg.add_text({x.start_pixel - 6, top + 4}, "end", std::format("{:g}", tick * y.step));
  }
  svg.add_text({x.start_pixel, 14}, "start", y_label);
  for (size_t i = 0; i < series.size(); ++i) {
    const std::vector<Point> pixels = decimate_points(series[i], x, y);
    svg.add_polyline(pixels, format_stroke(i, series[i].style));
    if (series[i].style != LineStyle::markers && pixels.size() != 1) continue;
    for (const Point& pixel : pixels) svg.add_marker(pixel, get_series_color(i));
  }
  return svg.render(334, std::format("{} by {}", y_label, x_label), series);
}

std::string render_radar_chart(const std::vector<std::string>& spokes,
                               const std::vector<Series>& series) {
  constexpr double kRadius = 125;
  constexpr Point kCenter{kWidth / 2, kRadius + 30};
  const auto to_point = [&](double spoke, double percent) {
    const double angle = 2 * std::numbers::pi * spoke / static_cast<double>(spokes.size());
    return Point{kCenter.first + kRadius * percent / 100 * std::sin(angle),
                 kCenter.second - kRadius * percent / 100 * std::cos(angle)};
  };
  SvgBuilder svg;
  for (size_t spoke = 0; spoke < spokes.size(); ++spoke) {
    svg.add_grid_line({kCenter, to_point(spoke, 100)});
    for (const double percent : {25, 50, 75, 100})
      svg.add_grid_line({to_point(spoke, percent), to_point(spoke + 1, percent)});
    const auto [x, y] = to_point(spoke, spoke == 0 ? 114 : 108);
    const char* anchor = std::abs(x - kCenter.first) < 1 ? "middle"
                         : x > kCenter.first             ? "start"
                                                         : "end";
    const double available_width = kWidth / 2 - std::abs(x - kCenter.first);
    svg.add_text(
        {x, y + 4}, anchor,
        truncate_prefix(spokes[spoke], static_cast<size_t>(std::min(available_width / 6.8, 20.0))));
  }
  for (size_t i = series.size(); i-- > 0;) {  // The first series is drawn on top.
    std::vector<Point> vertices;
    for (const auto& [spoke, percent] : series[i].points)
      vertices.push_back(to_point(spoke, percent));
    if (!vertices.empty()) vertices.push_back(vertices.front());
    svg.add_polyline(vertices, format_stroke(i, series[i].style));
  }
  for (const int percent : {25, 50, 75}) {
    const auto [x, y] = to_point(0, percent);
    svg.add_text({x + 3, y + 12}, "start", std::to_string(percent));
  }
  return svg.render(2 * kCenter.second, "percent by set", series);
}

std::string render_bar_chart(std::string_view label, const std::vector<std::string>& categories,
                             const std::vector<std::string>& series_names,
                             const std::vector<std::vector<Estimate>>& estimates) {
  constexpr double kBarHeight = 12;
  const double group_height = 26 + kBarHeight * static_cast<double>(series_names.size());
  const double bottom = group_height * static_cast<double>(categories.size()) + 4;
  const Axis x(0, 100, 8, kWidth - 24);
  SvgBuilder svg;
  svg.add_x_axis(x, 0, bottom, label);
  for (size_t category = 0; category < categories.size(); ++category) {
    svg.add_text({x.start_pixel + 4, group_height * category + 16}, "start",
                 truncate_prefix(categories[category], 56));
    for (size_t i = 0; i < series_names.size(); ++i) {
      const auto& [value, low, high] = estimates[category][i];
      const double y = group_height * category + 28 + kBarHeight * i;
      if (std::isnan(value)) continue;
      svg.add_polyline({{x.start_pixel, y}, {x.to_pixel(value), y}},
                       std::format(R"(stroke="{}" stroke-width="{}" opacity="0.75")",
                                   get_series_color(i), kBarHeight - 2));
      if (!std::isnan(low))
        svg.add_grid_line({{x.to_pixel(low), y}, {x.to_pixel(high), y}}, "#000");
    }
  }
  std::vector<Series> legend;
  for (const std::string& name : series_names) legend.push_back({name, {}, LineStyle::filled});
  return svg.render(bottom + 44, label, legend);
}

}  // namespace patchcraft::report
