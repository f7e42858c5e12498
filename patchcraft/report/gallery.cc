#include "patchcraft/report/gallery.h"

#include <algorithm>
#include <format>
#include <span>

#include "patchcraft/report/images.h"
#include "patchcraft/report/page.h"

namespace patchcraft {
namespace {

std::string render_cards(std::span<const GalleryEntry> entries) {
  std::string html;
  for (const auto& [path, detection, thumbnail] : entries) {
    std::string headline = name_of(detection.verdict);
    if (detection.logit) headline += std::format(" {:+.2f}", *detection.logit);
    if (detection.probability)
      headline += std::format(", p\u00a0=\u00a0{:.2f}", *detection.probability);
    html += report::render_card(
        {thumbnail, headline, name_of(detection.verdict), path, detection.reason});
  }
  return report::render_grid(html, "cards");
}

// Only the first group is expanded, so that a page with thousands of cards loads quickly.
std::string render_card_groups(std::span<const GalleryEntry> entries) {
  constexpr size_t kGroupSize = 210;
  if (entries.size() <= kGroupSize) return render_cards(entries);
  std::string html;
  for (size_t offset = 0; offset < entries.size(); offset += kGroupSize) {
    const auto group = entries.subspan(offset, std::min(kGroupSize, entries.size() - offset));
    std::string summary = std::format("{} to {}", offset + 1, offset + group.size());
    const std::optional<double> max_logit = group.front().detection.logit;
    const std::optional<double> min_logit = group.back().detection.logit;
    if (max_logit && min_logit)
      summary += std::format(": logits from {:+.2f} to {:+.2f}", *max_logit, *min_logit);
    html += report::render_details(summary, render_cards(group), offset == 0);
  }
  return html;
}

}  // namespace

std::string render_gallery_page(std::vector<GalleryEntry> entries, const std::string& model_hash,
                                const DetectorOptions& options) {
  std::ranges::stable_sort(entries, [](const GalleryEntry& a, const GalleryEntry& b) {
    return a.detection.logit > b.detection.logit;
  });
  const auto first_unscored = std::partition_point(
      entries.begin(), entries.end(),
      [](const GalleryEntry& entry) { return entry.detection.logit.has_value(); });
  const auto count_verdicts = [&](Verdict verdict) {
    return std::ranges::count_if(
        entries, [&](const GalleryEntry& entry) { return entry.detection.verdict == verdict; });
  };
  return report::render_page(
      report::kGalleryTitle,
      report::render_paragraph(
          std::format("{} generated, {} inconclusive, {} real, {} unreadable.",
                      count_verdicts(Verdict::generated), count_verdicts(Verdict::inconclusive),
                      count_verdicts(Verdict::real), count_verdicts(Verdict::error))) +
          report::render_paragraph(
              std::format("A verdict is evidence, not proof. The number is the logit, higher for "
                          "generated. Model {}, views {}, seed {}.",
                          model_hash, options.views, options.seed),
              "note") +
          report::render_section("By descending score",
                                 render_card_groups({entries.begin(), first_unscored})) +
          report::render_section("Without a score",
                                 render_card_groups({first_unscored, entries.end()})));
}

}  // namespace patchcraft
