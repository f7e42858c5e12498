#include "data/dataset/audit.h"

#include <algorithm>
#include <format>
#include <optional>
#include <utility>

#include "base/files.h"
#include "base/parallel_map.h"
#include "data/dataset/duplicates.h"
#include "data/image/decode.h"

namespace patchcraft {
namespace {

struct FileInspection {
  int64_t sample_index;
  std::string error = {};
  std::string damage_note = {};
  FileHeader header = {};
  std::optional<ImageFingerprint> fingerprint = {};
};

FileInspection inspect_file(const Dataset& data, int64_t sample_index, int64_t max_pixels,
                            MemoryBudget& budget) {
  FileInspection inspection{sample_index};
  const auto status = catch_file_error([&] {
    MemoryBudget::Reservation reservation(budget);
    DecodedImage decoded = read_image(data.get_path(sample_index), {max_pixels, &reservation});
    if (decoded.is_damaged) inspection.damage_note = decoded.note;
    inspection.header = read_file_header(data.get_path(sample_index));
    inspection.header.width = decoded.image.width();
    inspection.header.height = decoded.image.height();
    inspection.fingerprint.emplace(std::move(decoded.image));
  });
  inspection.error = status.error_or("");
  return inspection;
}

Duplicates classify_duplicates(const DuplicateGroup& group,
                               const std::vector<int64_t>& sample_indices, const Dataset& data) {
  Duplicates duplicates{{}, group.is_identical};
  const Sample& first = data.samples[sample_indices[group.members.front()]];
  for (const int64_t member : group.members) {
    const Sample& sample =
        data.samples[duplicates.sample_indices.emplace_back(sample_indices[member])];
    // Split::unmarked counts as Split::train.
    duplicates.spans_splits |=
        std::max(sample.split, Split::train) != std::max(first.split, Split::train);
    duplicates.has_both_labels |= sample.generated != first.generated;
  }
  return duplicates;
}

std::vector<std::string> collect_warnings(const Audit& audit,
                                          std::span<const LabelledHeader> headers) {
  std::vector<std::string> warnings;
  const auto add_warning = [&](int64_t count, const char* description) {
    if (count > 0) warnings.push_back(std::format("WARNING: {}: {}", description, count));
  };
  const int64_t leak_count = std::ranges::count_if(audit.duplicates, &Duplicates::spans_splits);
  add_warning(std::ssize(audit.errors), "unreadable files");
  add_warning(std::ssize(audit.damage_notes), "damaged but readable files");
  add_warning(leak_count, "images in more than one split, which inflate the metrics");
  add_warning(std::ranges::count_if(audit.duplicates, &Duplicates::has_both_labels),
              "images with both labels");
  add_warning(std::ssize(audit.duplicates) - leak_count, "images repeated within a split");
  for (const auto& [split, counts] : audit.class_counts) {
    const auto [minority_count, majority_count] = std::ranges::minmax(counts);
    if (majority_count <= 2 * minority_count) continue;
    warnings.push_back(std::format(
        "WARNING: of the {} images, {:.0f} % are {}; a constant prediction has that accuracy",
        get_split_name(split), 100.0 * majority_count / (counts[0] + counts[1]),
        get_class_name(counts[1] > counts[0])));
  }
  warnings.push_back(format_shortcut_warning(audit.shortcuts));
  warnings.push_back(format_image_size_warning(headers));
  std::erase(warnings, "");
  return warnings;
}

}  // namespace

Audit audit_dataset(const Dataset& data, int64_t max_pixels, int thread_count,
                    const std::function<void()>& on_image) {
  Audit audit;
  std::vector<int64_t> readable_indices;  // These three vectors are parallel.
  std::vector<LabelledHeader> headers;
  std::vector<ImageFingerprint> fingerprints;
  MemoryBudget budget;
  int64_t next_index = 0;
  parallel_map(
      thread_count,
      [&] { return next_index < data.size() ? std::optional(next_index++) : std::nullopt; },
      [&](int64_t sample_index) { return inspect_file(data, sample_index, max_pixels, budget); },
      [&](const FileInspection& inspection) {
        const Sample& sample = data.samples[inspection.sample_index];
        if (!inspection.damage_note.empty())
          audit.damage_notes[inspection.sample_index] = inspection.damage_note;
        if (inspection.fingerprint) {
          ++audit.class_counts[sample.split][sample.generated ? 1 : 0];
          readable_indices.push_back(inspection.sample_index);
          headers.push_back({inspection.header, sample.generated});
          fingerprints.push_back(*inspection.fingerprint);
        } else {
          audit.errors[inspection.sample_index] = inspection.error;
        }
        on_image();
      });

  for (const DuplicateGroup& group : find_duplicates(fingerprints))
    audit.duplicates.push_back(classify_duplicates(group, readable_indices, data));
  std::ranges::stable_partition(audit.duplicates, &Duplicates::spans_splits);
  audit.shortcuts = find_shortcuts(headers);
  audit.warnings = collect_warnings(audit, headers);
  return audit;
}

}  // namespace patchcraft
