#include "patchcraft/detection/attribution.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/threads.h"
#include "patchcraft/detection/scorer.h"

namespace patchcraft {
namespace {

// The range [begin, end) on an axis [0, axis_length).
struct Interval {
  int64_t begin;
  int64_t end;
  int64_t axis_length;
};

// Divides the axis into equal bins, and calls visit(bin, fraction of the interval in that bin).
template <typename Visit>
void for_each_overlap(const Interval& interval, int64_t bin_count, const Visit& visit) {
  // Scaling by bin_count makes the bin boundaries integers.
  const int64_t begin = interval.begin * bin_count;
  const int64_t end = interval.end * bin_count;
  const int64_t bin_length = interval.axis_length;
  for (int64_t bin = begin / bin_length; bin * bin_length < end; ++bin) {
    const int64_t overlap =
        std::min(end, (bin + 1) * bin_length) - std::max(begin, bin * bin_length);
    visit(bin, static_cast<double>(overlap) / static_cast<double>(end - begin));
  }
}

// Adds `amount` to a row-major grid, distributed uniformly over the rectangle with sides `x` and
// `y`.
void distribute_over_grid(double amount, const Interval& x, const Interval& y, int64_t column_count,
                          std::vector<double>& grid) {
  for_each_overlap(y, std::ssize(grid) / column_count, [&](int64_t row, double row_fraction) {
    for_each_overlap(x, column_count, [&](int64_t column, double column_fraction) {
      grid[row * column_count + column] += amount * row_fraction * column_fraction;
    });
  });
}

// Returns one value per mosaic pixel, or none unless `fingerprint` has the mosaic's resolution:
// [tiles, tile_size, tile_size, channels].
std::vector<float> compute_fingerprint_magnitude(const Tensor& fingerprint,
                                                 const Architecture& network) {
  const int64_t mosaic_size = network.config().mosaic_size;
  const int64_t tile_size = network.get_view_layout().tile_size;
  const int64_t tile_count = mosaic_size * mosaic_size / (tile_size * tile_size);
  const int64_t channel_count = fingerprint.rank() == 4 ? fingerprint.shape()[3] : 0;
  if (fingerprint.shape() != Shape{tile_count, tile_size, tile_size, channel_count}) return {};
  const std::span<const float> values = fingerprint.values<float>();
  std::vector<float> magnitudes;
  for (int64_t y = 0; y < mosaic_size; ++y) {
    for (int64_t x = 0; x < mosaic_size; ++x) {
      const int64_t tile_index = y / tile_size * (mosaic_size / tile_size) + x / tile_size;
      const int64_t row_index = tile_index * tile_size + y % tile_size;
      const float* pixel = &values[(row_index * tile_size + x % tile_size) * channel_count];
      magnitudes.push_back(
          std::sqrt(std::inner_product(pixel, pixel + channel_count, pixel, 0.0F) / channel_count));
    }
  }
  return magnitudes;
}

void add_contributions(const View& view, const Model& model, Kernels kernel_set,
                       Explanation& explanation) {
  Context context{kernel_set};
  if (explanation.contributions.empty()) {
    context.observer = [&](const std::string& name, const Tensor& output) {
      if (name != "fingerprint") return;
      explanation.fingerprint = compute_fingerprint_magnitude(output, *model.network);
    };
  }
  const std::vector<double> slot_contributions =
      compute_slot_contributions(model.network->compute_cell_logits(context, view), model.config());
  for (size_t slot = 0; slot < slot_contributions.size(); ++slot) {
    const double contribution = slot_contributions[slot] / explanation.map_view_count;
    explanation.map_logit += contribution;
    for (const std::vector<Position>& origins : view.origins) {
      explanation.contributions.push_back(
          {origins.at(slot), contribution / static_cast<double>(view.origins.size())});
    }
  }
}

}  // namespace

std::vector<double> compute_slot_contributions(const Tensor& cell_logits,
                                               const ModelConfig& config) {
  const int64_t row_count = cell_logits.shape()[0];
  const int64_t column_count = cell_logits.shape()[1];
  const std::vector<double> logits = to_vector(cell_logits);
  std::vector<double> contributions(config.count_patches_per_mosaic());
  for (int64_t y = 0; y < row_count; ++y) {
    for (int64_t x = 0; x < column_count; ++x) {
      distribute_over_grid(logits[y * column_count + x] / static_cast<double>(logits.size()),
                           {x, x + 1, column_count}, {y, y + 1, row_count},
                           config.count_patches_per_row(), contributions);
    }
  }
  return contributions;
}

Explanation explain_image(const Image& image, const Model& model, const DetectorOptions& options,
                          int map_view_count, const Orientation& orientation) {
  const kernels::ActiveTaskGuard active_task;
  SampledViews sampled =
      preprocess_image(image, Policy::detection, model, {options.views, options.seed}, orientation);
  const std::vector<double> logits =
      Scorer(*model.network, options.backend).score_views(sampled.views);
  Explanation explanation{make_detection(sampled, logits, model.calibration), logits};
  if (!explanation.detection.logit) return explanation;

  explanation.first_view = std::move(sampled.views.front());
  explanation.map_view_count = map_view_count;
  constexpr int kChunkSize = 64;  // Limits the number of views in memory.
  for (int first_index = 0; first_index < map_view_count; first_index += kChunkSize) {
    const int count = std::min(kChunkSize, map_view_count - first_index);
    sampled = preprocess_image(image, Policy::detection, model, {count, options.seed, first_index},
                               orientation);
    for (const View& view : sampled.views)
      add_contributions(view, model, options.backend.kernels, explanation);
  }
  return explanation;
}

AttributionMap compute_attribution_map(const Explanation& explanation, int64_t patch_size,
                                       int64_t column_count, int64_t row_count) {
  const int64_t width = explanation.detection.width;
  const int64_t height = explanation.detection.height;
  const std::vector<double> zeros(column_count * row_count);
  AttributionMap map{column_count, row_count, zeros, zeros};
  const double patch_weight = 1.0 / static_cast<double>(explanation.contributions.size());
  for (const auto& [corner, contribution] : explanation.contributions) {
    // A patch can extend past the image if the architecture tiles a small image.
    const Interval x{corner.x, std::min(corner.x + patch_size, width), width};
    const Interval y{corner.y, std::min(corner.y + patch_size, height), height};
    distribute_over_grid(contribution, x, y, column_count, map.contributions);
    distribute_over_grid(patch_weight, x, y, column_count, map.coverage);
  }
  return map;
}

}  // namespace patchcraft
