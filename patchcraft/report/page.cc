#include "patchcraft/report/page.h"

#include <format>

#include "base/text.h"

namespace patchcraft::report {
namespace {

constexpr const char* kStyle = R"(
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 64rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25 }
h2 { font-size: 1.15rem; margin: 2.2rem 0 0.6rem }
summary { cursor: pointer; margin: 0.6rem 0 }
.note, figcaption, small { color: #555; font-size: 0.85rem }
.note { margin: 0.15rem 0 }
.name { unicode-bidi: plaintext; text-align: left }
.verdict { font-size: 1.25rem; font-weight: 600; margin: 0.5rem 0 }
.generated { color: #b34a00 } .real { color: #0067a3 } .inconclusive, .error { color: #555 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 0.15rem 1.5rem 0.15rem 0; border-bottom: 1px solid #e4e4e4 }
th:first-child, td:first-child { min-width: 7.5rem }
.numbers { overflow-x: auto; margin: 0.3rem 0 1rem }
.numbers table { font-size: 0.9rem; line-height: 1.25; border-block: 2px solid #1c1c1c }
.numbers th, .numbers td { text-align: right; padding: 0.25rem 0 0.25rem 0.9rem;
  white-space: nowrap; vertical-align: top }
.numbers th { border-bottom-color: #1c1c1c }
.numbers tr > :first-child { text-align: left; padding-left: 0; white-space: normal;
  max-width: 16rem; position: sticky; left: 0; background: #fff }
.numbers small { display: block; font-size: 0.72rem }
.numbers tfoot { border-top: 1.5px solid #1c1c1c; font-weight: 600 }
.numbers tfoot small { font-weight: 400 }
.caption { margin: 1rem 0 0; font-weight: 600; font-size: 0.9rem }
.figures, .cards { display: grid; gap: 1.5rem 2rem; align-items: start;
  grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)) }
.cards { gap: 1rem 0.75rem; grid-template-columns: repeat(auto-fill, minmax(8.5rem, 1fr)) }
.mosaics { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fit, minmax(14rem, 1fr)) }
.mosaics img { image-rendering: pixelated; max-width: 30rem }
figure { margin: 0; break-inside: avoid }
figcaption { margin-top: 0.3rem }
img, svg { display: block; width: 100%; height: auto }
.figures img { max-height: 40rem; object-fit: contain; object-position: left }
.cards figcaption { font-size: 0.75rem; line-height: 1.3 }
.cards img, .blank { aspect-ratio: 1; object-fit: contain; background: #f2f2f2 }
svg { font-size: 13px; max-width: 32rem }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; font-size: 0.85rem }
.legend span { display: flex; align-items: baseline }
.legend svg { flex: none; width: 22px; height: 10px; margin-right: 0.3rem }
)";

std::string render_page_start(std::string_view title) {
  return std::format(R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{}</title>)",
                     escape_html(title));
}

std::string render_table_row(const std::vector<std::string>& cells, const char* tag) {
  std::string html;
  for (const std::string_view cell : cells) {
    const size_t end = cell.find('\n');
    html += std::format("<{0}>{1}{2}</{0}>", tag, escape_html(cell.substr(0, end)),
                        end == cell.npos
                            ? ""
                            : std::format("<small>{}</small>", escape_html(cell.substr(end + 1))));
  }
  return std::format("<tr>{}</tr>\n", html);
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string html;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) == text.npos) {
      html += c;
    } else {
      html += std::format("&#{};", int{c});
    }
  }
  return html;
}

std::string escape_filename(std::string_view name) {
  std::string unquoted(name);
  std::erase_if(unquoted, [](char c) { return c == '"' || c == '\\'; });
  return escape_for_terminal(unquoted) == unquoted ? std::string(name) : escape_for_terminal(name);
}

bool has_page_title(std::string_view file_start, std::string_view title) {
  return file_start.starts_with(render_page_start(title));
}

std::string render_page(std::string_view title, std::string_view html) {
  return std::format(R"({3}<style>{1}</style>
<h1>{0}</h1>
{2}</html>
)",
                     escape_html(title), kStyle, html, render_page_start(title));
}

std::string render_section(std::string_view heading, std::string_view html) {
  return html.empty() ? "" : std::format("<h2>{}</h2>\n{}", escape_html(heading), html);
}

std::string render_paragraph(std::string_view text, std::string_view css_class) {
  return std::format("<p class=\"{}\">{}</p>\n", escape_html(css_class), escape_html(text));
}

std::string render_list(const std::vector<std::string>& items) {
  std::string html;
  for (const std::string& item : items) html += std::format("<li>{}</li>", escape_html(item));
  return items.empty() ? "" : std::format("<ul>{}</ul>\n", html);
}

std::string render_details(std::string_view summary, std::string_view html, bool is_open) {
  return std::format("<details{}><summary>{}</summary>\n{}</details>\n", is_open ? " open" : "",
                     escape_html(summary), html);
}

std::string render_table(const std::vector<std::string>& header, const Rows& rows) {
  std::string html = render_table_row(header, "th");
  for (const std::vector<std::string>& cells : rows) html += render_table_row(cells, "td");
  return std::format("<table>{}</table>\n", html);
}

std::string render_number_table(std::string_view caption, const Rows& rows,
                                size_t summary_row_count) {
  std::string html;
  for (size_t i = 0; i < rows.size(); ++i)
    html += (i + summary_row_count == rows.size() ? "<tfoot>" : "") +
            render_table_row(rows[i], i == 0 ? "th" : "td");
  return std::format("{}<div class=\"numbers\"><table>{}</table></div>\n",
                     render_paragraph(caption, "caption"), html);
}

std::string render_figure(std::string_view html, std::string_view caption) {
  return std::format("<figure>{}<figcaption>{}</figcaption></figure>\n", html,
                     escape_html(caption));
}

std::string render_grid(std::string_view html, std::string_view css_class) {
  return html.empty() ? ""
                      : std::format("<div class=\"{}\">\n{}</div>\n", escape_html(css_class), html);
}

}  // namespace patchcraft::report
