// The paper's benchmark: its test sets, and the published results of ten detectors.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "patchcraft/evaluation/metrics.h"

namespace patchcraft {

// In the paper's order.
inline constexpr std::array<std::string_view, 17> kBenchmarkSets = {
    "ProGAN",          "StyleGAN", "BigGAN", "CycleGAN",   "StarGAN", "GauGAN", "StyleGAN2",
    "WhichFaceIsReal", "ADM",      "Glide",  "Midjourney", "SDv1.4",  "SDv1.5", "VQDM",
    "Wukong",          "DALLE2",   "SDXL"};

// Later papers report the mean of the first 16 sets, without SDXL: the summary row "mean16".
inline constexpr int kMean16SetCount = 16;

inline constexpr std::array<std::string_view, 10> kPublishedDetectors = {
    "CNNSpot", "FreDect", "Fusing", "GramNet", "LNP",
    "LGrad",   "DIRE-G",  "DIRE-D", "UnivFD",  "PatchCraft"};

// The index in kBenchmarkSets of the last path component of `name`, which may be spelled as in the
// paper or as in the benchmark's directory names.
std::optional<int> find_benchmark_set(std::string_view name);

// `metric` is kAccuracy or kAveragePrecision. Returns a fraction, or kUndefined for a distortion
// that the paper does not report.
double get_published_value(Metric metric, int detector_index, int set_index,
                           std::string_view distortion);

}  // namespace patchcraft
