#include "data/dataset/shortcuts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <map>
#include <utility>

#include "base/random.h"
#include "base/text.h"
#include "data/image/small_images.h"

namespace patchcraft {
namespace {

// The exact value of a property, and a coarse bin that replaces it if no other file has that value.
using PropertyValue = std::pair<std::string, int>;
using ClassCounts = std::array<double, 2>;  // Real, generated.
using Histogram = std::map<PropertyValue, ClassCounts>;

// Balanced accuracy, with each image excluded from the counts that classify it.
double compute_leave_one_out_accuracy(const Histogram& histogram, const ClassCounts& total) {
  Histogram bins;
  for (const auto& [value, counts] : histogram) {
    ClassCounts& bin = bins[counts[0] + counts[1] > 1 ? value : PropertyValue("", value.second)];
    bin = {bin[0] + counts[0], bin[1] + counts[1]};
  }
  double accuracy = 0;
  for (const auto& [value, counts] : bins) {
    for (const int label : {0, 1}) {
      const double same_class_likelihood = (counts[label] - 1) / (total[label] - 1);
      const double other_class_likelihood = counts[1 - label] / total[1 - label];
      const double correct_fraction = same_class_likelihood > other_class_likelihood    ? 1
                                      : same_class_likelihood == other_class_likelihood ? 0.5
                                                                                        : 0;
      accuracy += correct_fraction * counts[label] / total[label] / 2;
    }
  }
  return std::max(accuracy, 0.5);
}

void measure_shortcut(const char* property, const Histogram& histogram,
                      std::vector<Shortcut>& shortcuts) {
  ClassCounts total{};
  for (const auto& [value, counts] : histogram)
    total = {total[0] + counts[0], total[1] + counts[1]};
  if (total[0] < 2 || total[1] < 2) return;
  const double accuracy = compute_leave_one_out_accuracy(histogram, total);
  const double chance_stddev = 0.25 * std::sqrt(1 / total[0] + 1 / total[1]);
  const bool is_significant = accuracy >= std::max(0.65, 0.5 + 2.5 * chance_stddev);
  Shortcut shortcut{property, std::llround(total[0] + total[1]), accuracy, is_significant, {}};
  for (const int label : {0, 1}) {
    const auto mode = std::ranges::max_element(
        histogram, [&](const auto& a, const auto& b) { return a.second[label] < b.second[label]; });
    shortcut.most_frequent_values[label] =
        std::format("{} ({:.0f} %)", mode->first.first, 100 * mode->second[label] / total[label]);
  }
  shortcuts.push_back(shortcut);
}

}  // namespace

std::vector<Shortcut> find_shortcuts(std::span<const LabelledHeader> files) {
  Histogram formats;
  Histogram qualities;
  Histogram sizes;
  for (const auto& [header, generated] : files) {
    const int label = generated ? 1 : 0;
    if (!header.format.empty()) ++formats[{header.format, 0}][label];
    if (header.jpeg_quality > 0)
      ++qualities[{std::to_string(header.jpeg_quality), header.jpeg_quality / 10}][label];
    if (header.width > 0 && header.height > 0) {
      const int log2_pixel_count = std::ilogb(static_cast<double>(header.width) * header.height);
      ++sizes[{std::format("{}x{}", header.width, header.height), log2_pixel_count}][label];
    }
  }
  std::vector<Shortcut> shortcuts;
  measure_shortcut("file format", formats, shortcuts);
  measure_shortcut("JPEG quality", qualities, shortcuts);
  measure_shortcut("image size", sizes, shortcuts);
  return shortcuts;
}

std::string format_shortcut_warning(const std::vector<Shortcut>& shortcuts) {
  std::vector<std::string> descriptions;
  for (const Shortcut& shortcut : shortcuts) {
    if (shortcut.is_significant)
      descriptions.push_back(
          std::format("{} ({:.0f} % accuracy)", shortcut.property, 100 * shortcut.accuracy));
  }
  if (descriptions.empty()) return "";
  return std::format(
      "WARNING: the label can be predicted from {} alone, and a model may learn that instead",
      join(descriptions, " or "));
}

std::string format_image_size_warning(std::span<const LabelledHeader> files) {
  int64_t image_count = 0;
  int64_t small_count = 0;
  for (const LabelledHeader& file : files) {
    if (file.header.width == 0) continue;  // The size is unknown.
    ++image_count;
    small_count += is_too_small(file.header.width, file.header.height) ? 1 : 0;
  }
  return format_small_image_warning(small_count, image_count);
}

std::string find_dataset_bias_warnings(const Dataset& data) {
  constexpr int64_t kFilesPerClass = 200;
  std::vector<LabelledHeader> files;
  Random random(0);
  for (const bool generated : {false, true}) {  // Selection sampling (Knuth's algorithm S).
    int64_t remaining_count = data.count_class(generated);
    int64_t needed_count = kFilesPerClass;
    for (int64_t i = 0; i < data.size(); ++i) {
      if (data.samples[i].generated != generated ||
          random.sample_uniform_int(remaining_count--) >= needed_count)
        continue;
      --needed_count;
      files.push_back({read_file_header(data.get_path(i)), generated});
    }
  }
  const std::string warning = format_shortcut_warning(find_shortcuts(files));
  std::vector<std::string> lines = {
      format_image_size_warning(files),
      warning.empty() ? "" : warning + "; run patchcraft audit for details"};
  std::erase(lines, "");
  return join(lines, "\n");
}

}  // namespace patchcraft
