// The parts of a self-contained HTML report: no script, and nothing from the network. Every
// argument is plain text and is escaped, except those named `html`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace patchcraft::report {

// Do not change these titles: they identify existing reports, which may be overwritten.
inline constexpr std::string_view kGalleryTitle = "PatchCraft gallery";
inline constexpr std::string_view kEvaluationTitle = "PatchCraft evaluation";
inline constexpr std::string_view kExplanationTitle = "PatchCraft explanation";

// Whether `file_start` is the beginning of a result of render_page(title, ...).
bool has_page_title(std::string_view file_start, std::string_view title);

std::string escape_html(std::string_view text);

// Returns `name` unchanged, or quoted and escaped if it has non-printable or invalid characters.
std::string escape_filename(std::string_view name);

std::string render_page(std::string_view title, std::string_view html);
std::string render_section(std::string_view heading, std::string_view html);
std::string render_paragraph(std::string_view text, std::string_view css_class = "");
std::string render_list(const std::vector<std::string>& items);

// A collapsible element. A browser does no layout work for a collapsed one.
std::string render_details(std::string_view summary, std::string_view html, bool is_open = false);

using Rows = std::vector<std::vector<std::string>>;

// Left-aligned.
std::string render_table(const std::vector<std::string>& header, const Rows& rows);

// Right-aligned, with the first row as the header and the last `summary_row_count` rows as the
// footer. A cell's second line has a smaller font. The table scrolls horizontally on a narrow
// screen.
std::string render_number_table(std::string_view caption, const Rows& rows,
                                size_t summary_row_count = 0);

std::string render_figure(std::string_view html, std::string_view caption);

// Figures side by side, as many as fit. `css_class` is "figures", "mosaics" or "cards".
std::string render_grid(std::string_view html, std::string_view css_class = "figures");

}  // namespace patchcraft::report
