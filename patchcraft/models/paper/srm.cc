#include "patchcraft/models/paper/srm.h"

#include <array>
#include <cstdlib>
#include <initializer_list>
#include <utility>
#include <vector>

namespace patchcraft {
namespace {

// A compass direction, as an offset in pixels.
struct Direction {
  int y;
  int x;
};

constexpr Direction kNW{-1, -1}, kN{-1, 0}, kNE{-1, 1}, kW{0, -1};
constexpr Direction kE{0, 1}, kSW{1, -1}, kS{1, 0}, kSE{1, 1};

struct Filter {
  std::array<int, 25> coefficients{};

  // (0, 0) is the centre.
  int& at(int y, int x) { return coefficients.at((y + 2) * 5 + x + 2); }
};

// `entries` are pairs of a distance from the centre along `direction`, and a coefficient.
Filter make_line_filter(Direction direction, std::initializer_list<std::pair<int, int>> entries) {
  Filter filter;
  for (const auto& [distance, coefficient] : entries)
    filter.at(distance * direction.y, distance * direction.x) = coefficient;
  return filter;
}

// Returns the filter that is symmetric about both axes and has this lower right quadrant.
Filter make_square_filter(const std::array<std::array<int, 3>, 3>& quadrant) {
  Filter filter;
  for (int y = -2; y <= 2; ++y) {
    for (int x = -2; x <= 2; ++x) filter.at(y, x) = quadrant.at(std::abs(y)).at(std::abs(x));
  }
  return filter;
}

// Zeroes the half of `filter` that is opposite to `direction`.
Filter make_edge_filter(Filter filter, Direction direction) {
  for (int y = -2; y <= 2; ++y) {
    for (int x = -2; x <= 2; ++x) {
      if (y * direction.y + x * direction.x < 0) filter.at(y, x) = 0;
    }
  }
  return filter;
}

}  // namespace

Tensor make_srm_filters() {
  std::vector<float> values;
  const auto append_filter = [&](Filter filter) {  // Scaled so that the centre is -1.
    const auto divisor = static_cast<float>(-filter.at(0, 0));
    for (const int coefficient : filter.coefficients)
      values.push_back(static_cast<float>(coefficient) / divisor);
  };
  const Filter square3 = make_square_filter({{{-4, 2, 0}, {2, -1, 0}, {0, 0, 0}}});
  const Filter square5 = make_square_filter({{{-12, 8, -2}, {8, -6, 2}, {-2, 2, -1}}});

  // Differences of the first, second and third order.
  for (const Direction direction : {kNW, kN, kNE, kW, kE, kSW, kS, kSE})
    append_filter(make_line_filter(direction, {{0, -1}, {1, 1}}));
  for (const Direction direction : {kNW, kN, kNE, kW})
    append_filter(make_line_filter(direction, {{-1, 1}, {0, -2}, {1, 1}}));
  for (const Direction direction : {kNW, kN, kNE, kE, kSE, kS, kSW, kW})
    append_filter(make_line_filter(direction, {{-1, 1}, {0, -3}, {1, 3}, {2, -1}}));

  // The EDGE and SQUARE filters of sizes 3x3 and 5x5.
  for (const Direction direction : {kN, kE, kS, kW})
    append_filter(make_edge_filter(square3, direction));
  for (const Direction direction : {kN, kE, kS, kW})
    append_filter(make_edge_filter(square5, direction));
  append_filter(square3);
  append_filter(square5);
  return Tensor::from({30, 1, 5, 5}, values);
}

}  // namespace patchcraft
