#include "patchcraft/report/explanation_report.h"

#if __has_include(<stb/stb_easy_font.h>)
#include <stb/stb_easy_font.h>
#endif

#include <algorithm>
#include <array>
#include <format>
#include <stdexcept>

#include "patchcraft/report/images.h"
#include "patchcraft/report/page.h"
#include "patchcraft/report/panels.h"

namespace patchcraft {
namespace {

using report::Colour;
using report::Panel;

constexpr const char* kDisclaimer =
    "This is evidence, not a map of edits, and a verdict is not proof.";

report::Panels draw_file_panels(const ExplainedFile& file, int64_t size) {
  return report::draw_panels(file.image, file.orientation, file.explanation, file.model, size);
}

std::string format_headline(const Detection& detection) {
  std::string text = std::format("Verdict: {}", name_of(detection.verdict));
  if (detection.logit) text += std::format(", logit {:+.2f}", *detection.logit);
  if (detection.probability)
    text += std::format(", probability of generated {:.2f}", *detection.probability);
  return text;
}

// If the logit gives the verdict "generated" or "real", Detection::reason has only the decoder's
// note.
std::string format_reason(const Detection& detection, const Model& model) {
  const bool is_generated = detection.verdict == Verdict::generated;
  if ((!is_generated && detection.verdict != Verdict::real) ||
      detection.reason_code == ReasonCode::declared_generated)
    return std::format("Reason: {}.", detection.reason);
  const std::string note = detection.reason.empty() ? "" : std::format(" ({})", detection.reason);
  if (!model.calibration)
    return std::format("Reason: {} view scores above zero{}.", is_generated ? "every" : "no", note);
  return std::format("Reason: the logit is {} the inconclusive band, {:+.2f} to {:+.2f}{}.",
                     is_generated ? "above" : "below", model.calibration->lower_threshold,
                     model.calibration->upper_threshold, note);
}

// Returns one <figure> element per panel. `encode` returns the contents of an image file.
std::string render_figures(const std::vector<Panel>& panels, const auto& encode) {
  std::string html;
  for (const auto& [image, caption] : panels) {
    html += report::render_figure(report::render_inline_image(encode(image), caption.title),
                                  caption.title + ". " + caption.text);
  }
  return html;
}

std::string render_view_logits(const Explanation& explanation) {
  if (!explanation.detection.logit) return "";
  report::Rows rows = {{"view"}, {"logit"}};
  for (const double logit : explanation.view_logits) {
    rows[0].push_back(std::to_string(rows[0].size()));
    rows[1].push_back(std::format("{:+.2f}", logit));
  }
  return report::render_number_table(
      "A view is one random sample of patches. The image's logit is the mean over the views.",
      rows);
}

constexpr Colour kTextColour = {50, 50, 50};
constexpr int64_t kMargin = 16;
constexpr int64_t kColumnWidth = (kPosterWidth - 3 * kMargin) / 2;
constexpr int64_t kLineHeight = 26;

// Draws one line of ASCII text, and reduces `scale` if the line would extend into the margin.
void draw_text([[maybe_unused]] Image& poster, [[maybe_unused]] Position position,
               [[maybe_unused]] std::string text,
               [[maybe_unused]] const Colour& colour = kTextColour,
               [[maybe_unused]] int64_t scale = 2) {
#ifdef INCLUDE_STB_EASY_FONT_H
  std::replace_if(text.begin(), text.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  scale = std::clamp<int64_t>(
      (kPosterWidth - kMargin - position.x) / stb_easy_font_width(text.data()), 1, scale);
  // A glyph is at most 20 rectangles, each with four vertices (x, y, z, colour).
  std::vector<std::array<float, 16>> rectangles(20 * text.size());
  rectangles.resize(stb_easy_font_print(0, 0, text.data(), nullptr, rectangles.data(),
                                        rectangles.size() * sizeof(rectangles[0])));
  for (const std::array<float, 16>& vertices : rectangles) {
    const auto get_coordinate = [&](int i) { return scale * static_cast<int64_t>(vertices[i]); };
    report::fill_rectangle(poster, {position.x + get_coordinate(0), position.y + get_coordinate(1)},
                           get_coordinate(8) - get_coordinate(0),
                           get_coordinate(9) - get_coordinate(1), colour);
  }
#else
  throw std::runtime_error(
      "this build cannot draw text in an image: install libstb-dev (make setup) and rebuild, or "
      "write an .html file");
#endif
}

// Draws the panels side by side, each below its title. Returns the y coordinate below them.
int64_t draw_panel_row(Image& poster, const std::vector<Panel>& panels, int64_t top) {
  const int64_t column_count = std::max<int64_t>(std::ssize(panels), 2);
  const int64_t column_width = (kPosterWidth - (column_count + 1) * kMargin) / column_count;
  int64_t left = kMargin;
  int64_t bottom = top;
  for (const Panel& panel : panels) {
    draw_text(poster, {left, top}, panel.caption.title);
    const Image resized = report::resize_to_fit(panel.image, column_width);
    for (int64_t y = 0; y < resized.height(); ++y)
      std::copy_n(resized.pixel(y), resized.row_size(), poster.pixel(top + kLineHeight + y, left));
    left += column_width + kMargin;
    bottom = top + kLineHeight + resized.height() + kMargin;
  }
  return bottom;
}

}  // namespace

std::string render_explanation_page(const ExplainedFile& file) {
  const Detection& detection = file.explanation.detection;
  const report::Panels panels = draw_file_panels(file, /*size=*/960);
  const std::string image_figures = render_figures(
      panels.image_panels, [](const Image& image) { return encode_jpeg(image, /*quality=*/92); });
  const std::string input_figures = render_figures(panels.input_panels, encode_png);
  const report::Rows property_rows = {
      {"size", std::format("{} \u00d7 {}", detection.width, detection.height)},
      {"format", detection.format},
      {"EXIF orientation", std::to_string(detection.orientation)},
      {"scored region",
       std::format("{} \u00d7 {} at ({}, {})", detection.region.width, detection.region.height,
                   detection.region.x, detection.region.y)},
      {"model", file.model.compute_hash()},
      {"seed", std::to_string(file.options.seed)}};
  return report::render_page(
      report::kExplanationTitle,
      report::render_paragraph(report::escape_filename(file.path), "name") +
          report::render_paragraph(format_headline(detection),
                                   std::format("verdict {}", name_of(detection.verdict))) +
          report::render_paragraph(format_reason(detection, file.model)) +
          report::render_section(
              "Attribution by image region",
              report::render_paragraph(std::format(
                  "{} The map shows how each region contributes to the logit.", kDisclaimer)) +
                  report::render_grid(image_figures)) +
          report::render_section("Network inputs of the first view",
                                 report::render_grid(input_figures, "mosaics")) +
          report::render_section("Each view's score", render_view_logits(file.explanation)) +
          report::render_section("Details",
                                 report::render_table({"property", "value"}, property_rows)));
}

Image render_explanation_poster(const ExplainedFile& file) {
  constexpr size_t kMaxViewsShown = 8;
  const Detection& detection = file.explanation.detection;
  const report::Panels panels = draw_file_panels(file, kColumnWidth);
  Image poster(kPosterWidth, 2 * kPosterWidth);  // Cropped to the used height at the end.
  report::fill_rectangle(poster, {0, 0}, poster.width(), poster.height(), report::kWhite);

  draw_text(poster, {kMargin, kMargin}, format_headline(detection),
            detection.verdict == Verdict::generated ? report::kOrange
            : detection.verdict == Verdict::real    ? report::kBlue
                                                    : kTextColour,
            3);
  int64_t top = kMargin + 3 * kLineHeight / 2;
  draw_text(poster, {kMargin, top}, format_reason(detection, file.model));
  const std::span<const double> logits = file.explanation.view_logits;
  if (!logits.empty()) {
    draw_text(poster, {kMargin, top += kLineHeight},
              std::format("Each view's logit:  {:n:+.2f}{}",
                          logits.first(std::min(logits.size(), kMaxViewsShown)),
                          logits.size() > kMaxViewsShown ? "  ..." : ""));
  }
  top = draw_panel_row(poster, panels.image_panels, top + kLineHeight + kMargin);
  top = draw_panel_row(poster, panels.input_panels, top);
  draw_text(poster, {kMargin, top},
            std::format("{} Model {}.", kDisclaimer, file.model.compute_hash()));

  Image cropped(kPosterWidth, top + kLineHeight + kMargin / 2);
  std::copy_n(poster.pixel(0), cropped.bytes().size(), cropped.pixel(0));
  return cropped;
}

}  // namespace patchcraft
