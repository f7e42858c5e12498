#pragma once

#include <numeric>
#include <span>

namespace patchcraft {

// Sums in index order, so that the result is reproducible bit for bit.
inline double compute_mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

}  // namespace patchcraft
