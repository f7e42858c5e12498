// A recursive XY-cut splits the image into blocks at uniform rows and columns. Each side of a
// continuous-tone block is then moved to the nearest straight edge. In a photograph the first few
// samples of each line differ, so the cost is proportional to width + height.
#include "patchcraft/detection/content_region.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <vector>

#include "data/image/small_images.h"

namespace patchcraft {
namespace {

constexpr int kMaxUniformRange = 24;  // Of the luma in a uniform line, which may have ringing.
constexpr int kMaxUniformVariance = 6;
constexpr int kMinEdgeContrast =
    10;                              // The luma difference between a photograph and the background.
constexpr int kMinToneContrast = 3;  // The luma difference between two tones of a photo.
constexpr int64_t kRingingWidth = 8;      // JPEG ringing extends up to one block from an edge.
constexpr double kMinEdgeStrength = 0.4;  // See compute_edge_strength().
constexpr double kMinForeground = 0.3;    // See is_continuous_tone().
constexpr int kMaxCutDepth = 8;

// A frame within both limits is not cropped, because most patches are then inside the photo.
constexpr int64_t kMaxThinFrameWidth = 32;
constexpr double kMaxThinFrameAreaFraction = 0.25;

// Half-open pixel ranges, indexed by axis: 0 is x and 1 is y.
struct Block {
  std::array<int64_t, 2> begin;
  std::array<int64_t, 2> end;

  int64_t get_length(int axis) const { return end[axis] - begin[axis]; }
  int64_t get_area() const { return get_length(0) * get_length(1); }
};

// All transparent pixels have one value, which contrasts with every opaque pixel.
int compute_luma(const Image& image, int64_t x, int64_t y) {
  const uint8_t* pixel = image.pixel(y, x);
  if (image.has_alpha() && pixel[3] < 128) return -255;
  return (77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2]) >> 8;
}

// The part inside `block` of column `index` (axis 0) or row `index` (axis 1). Both ends are
// excluded, because they may contain a border or ringing.
struct Line {
  const Image& image;
  const Block& block;
  int axis;
  int64_t index;

  int64_t size() const { return block.get_length(1 - axis) - 2 * kRingingWidth; }

  int operator[](int64_t offset) const {
    offset += block.begin[1 - axis] + kRingingWidth;
    return axis == 0 ? compute_luma(image, index, offset) : compute_luma(image, offset, index);
  }
};

bool is_uniform(const Line& line) {
  int min_luma = line[0];
  int max_luma = min_luma;
  // The coarse pass rejects most lines after a few samples.
  for (const int64_t stride : {line.size() / 8, int64_t{1}}) {
    int64_t count = 0;
    int64_t sum = 0;
    int64_t square_sum = 0;
    for (int64_t i = 0; i < line.size(); i += stride, ++count) {
      const int luma = line[i];
      min_luma = std::min(min_luma, luma);
      max_luma = std::max(max_luma, luma);
      if (max_luma - min_luma > kMaxUniformRange) return false;
      sum += luma;
      square_sum += int64_t{luma} * luma;
    }
    if (count * square_sum - sum * sum > kMaxUniformVariance * count * count) return false;
  }
  return true;
}

std::vector<int> sample_luma(const Line& line) {
  constexpr int kSampleCount = 64;
  std::vector<int> samples(kSampleCount);
  for (int i = 0; i < kSampleCount; ++i) samples[i] = line[i * line.size() / kSampleCount];
  return samples;
}

int compute_median(std::vector<int> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

double compute_foreground_fraction(const std::vector<int>& samples, int background_luma,
                                   int min_contrast) {
  const auto count = std::ranges::count_if(
      samples, [&](int luma) { return std::abs(luma - background_luma) > min_contrast; });
  return static_cast<double>(count) / static_cast<double>(samples.size());
}

// In a block of text, most pixels have the luma of the background, which is the median.
bool is_continuous_tone(const Image& image, const Block& block) {
  constexpr int64_t kRowCount = 16;
  std::vector<int> samples;
  for (int64_t i = 0; i < kRowCount; ++i) {
    const int64_t y = block.begin[1] + (2 * i + 1) * block.get_length(1) / (2 * kRowCount);
    samples.append_range(sample_luma({image, block, 1, y}));
  }
  return compute_foreground_fraction(samples, compute_median(samples), kMinToneContrast) >=
         kMinForeground;
}

// Returns the parts of `block` between its uniform lines that are at least kMinImageSize long.
std::vector<Block> split_block(const Image& image, const Block& block, int axis) {
  std::vector<Block> parts;
  Block part = block;
  for (int64_t index = block.begin[axis]; index <= block.end[axis]; ++index) {
    if (index < block.end[axis] && !is_uniform({image, block, axis, index})) continue;
    part.end[axis] = index;
    if (part.get_length(axis) >= kMinImageSize) parts.push_back(part);
    part.begin[axis] = index + 1;
  }
  return parts;
}

// The increase, from `outer` to the adjacent line `inner`, in the fraction of pixels that differ
// from the median of `outer`. It is near 1 at the edge of a photo, and near 0 at a curved
// outline.
double compute_edge_strength(const Line& outer, const Line& inner) {
  const std::vector<int> outer_samples = sample_luma(outer);
  const int background_luma = compute_median(outer_samples);
  return compute_foreground_fraction(sample_luma(inner), background_luma, kMinEdgeContrast) -
         compute_foreground_fraction(outer_samples, background_luma, kMinEdgeContrast);
}

// Returns the index of the first line inside the straight edge that is nearest to one side of
// `block`. `outward` is -1 for the side at block.begin[axis], and 1 for the side at
// block.end[axis]. The search starts inside the block, which may include ringing, and continues
// outward over uniform lines, which may be a flat part of the photo.
std::optional<int64_t> find_edge(const Image& image, const Block& block, int axis, int outward) {
  const int64_t line_count = axis == 0 ? image.width() : image.height();
  const int64_t side_index = outward < 0 ? block.begin[axis] : block.end[axis] - 1;
  std::optional<int64_t> edge_index;
  double max_strength = kMinEdgeStrength;
  for (int64_t distance = -kRingingWidth; distance <= 0 || !edge_index; ++distance) {
    const Line inner{image, block, axis, side_index + outward * distance};
    const Line outer{image, block, axis, inner.index + outward};
    if (outer.index < 0 || outer.index >= line_count) break;
    if (distance > 0 && !is_uniform(outer)) break;
    if (const double strength = compute_edge_strength(outer, inner); strength >= max_strength) {
      max_strength = strength;
      edge_index = inner.index;
    }
  }
  return edge_index;
}

// Moves the sides of `block` to their straight edges. Returns an empty block unless at least half
// of the sides inside the image have one; a side has none where the photo has the background's
// luma.
Block fit_to_edges(const Image& image, const Block& block) {
  Block content = block;
  int interior_side_count = 0;  // The sides that are not on the image's border.
  int edge_count = 0;
  for (const int axis : {0, 1}) {
    for (const int outward : {-1, 1}) {
      int64_t& bound = outward < 0 ? content.begin[axis] : content.end[axis];
      if (bound == 0 || bound == (axis == 0 ? image.width() : image.height())) continue;
      ++interior_side_count;
      if (const std::optional<int64_t> edge_index = find_edge(image, block, axis, outward)) {
        ++edge_count;
        bound = outward < 0 ? *edge_index : *edge_index + 1;
      }
    }
  }
  const bool is_photo = 2 * edge_count >= interior_side_count &&
                        !is_too_small(content.get_length(0), content.get_length(1));
  return is_photo ? content : Block{};
}

// Returns the largest photo in `block`, or an empty block if there is none. Raises `max_tone_area`
// to the area of the largest continuous-tone block, with or without straight edges.
Block find_largest_photo(const Image& image, const Block& block, int depth,
                         int64_t& max_tone_area) {
  if (depth > kMaxCutDepth) return {};
  for (const int axis : {1, 0}) {
    const std::vector<Block> parts = split_block(image, block, axis);
    if (parts.size() == 1 && parts[0].get_area() == block.get_area()) continue;
    Block largest{};
    for (const Block& part : parts) {
      const Block photo = find_largest_photo(image, part, depth + 1, max_tone_area);
      if (photo.get_area() > largest.get_area()) largest = photo;
    }
    return largest;
  }
  if (depth == 0 || !is_continuous_tone(image, block)) return {};
  max_tone_area = std::max(max_tone_area, block.get_area());
  return fit_to_edges(image, block);
}

bool has_thin_frame(const Block& content, const Block& whole) {
  const int64_t frame_width =
      std::max({content.begin[0], content.begin[1], whole.end[0] - content.end[0],
                whole.end[1] - content.end[1]});
  return frame_width <= kMaxThinFrameWidth &&
         static_cast<double>(whole.get_area() - content.get_area()) <=
             kMaxThinFrameAreaFraction * static_cast<double>(whole.get_area());
}

}  // namespace

Region find_content_region(const Image& image) {
  const Region whole_region{0, 0, image.width(), image.height()};
  if (is_too_small(image.width(), image.height())) return whole_region;
  const Block whole{{0, 0}, {image.width(), image.height()}};
  int64_t max_tone_area = 0;
  const Block content = find_largest_photo(image, whole, 0, max_tone_area);
  // A small inset, such as a badge beside a cut-out portrait, does not represent the image.
  const bool is_inset = 4 * content.get_area() < max_tone_area;
  if (content.get_area() == 0 || is_inset || has_thin_frame(content, whole)) return whole_region;
  return {content.begin[0], content.begin[1], content.get_length(0), content.get_length(1)};
}

Image crop_image(const Image& image, const Region& region) {
  Image cropped(region.width, region.height, image.has_alpha());
  for (int64_t y = 0; y < region.height; ++y)
    std::copy_n(image.pixel(region.y + y, region.x), cropped.row_size(), cropped.pixel(y));
  return cropped;
}

}  // namespace patchcraft
