#include "data/image/distortion_chain.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <stdexcept>

#include "base/text.h"
#include "data/image/distortions.h"

namespace patchcraft {

DistortionChain::DistortionChain(std::string_view text) {
  for (const std::string& step : split_and_trim(to_lower_case(text), '+')) {
    if (step == "none") continue;
    const std::vector<std::string> parts = split_and_trim(step, ':');
    const double parameter = parts.size() == 2 ? parse_number(parts[1]).value_or(-1) : -1;
    if (parts[0] == "jpeg" && parameter >= 1 && parameter <= 100 &&
        parameter == std::floor(parameter)) {
      steps_.push_back({Kind::jpeg, parameter});
    } else if (parts[0] == "blur" && parameter >= 0 && parameter <= 15) {
      steps_.push_back({Kind::blur, parameter});
    } else if (parts[0] == "resize" && parameter > 0 && parameter <= 4) {
      steps_.push_back({Kind::resize, parameter});
    } else {
      throw std::invalid_argument(
          std::format("the distortion {:?} is none of: none, jpeg:QUALITY (1 to 100), blur:SIGMA "
                      "(0 to 15) and resize:RATIO (above 0, up to 4)",
                      step));
    }
    name_ += std::format("{}{}:{}", name_.empty() ? "" : "+", parts[0], parameter);
  }
  if (name_.empty()) name_ = "none";
}

Image DistortionChain::apply(const Image& image, const DecodeLimits& limits) const {
  if (is_identity()) return copy_image(image);
  Image result;
  const Image* current = &image;
  for (const auto& [kind, parameter] : steps_) {
    const double pixel_count = static_cast<double>(current->width() * current->height()) *
                               (kind == Kind::resize ? parameter * parameter : 1);
    if (pixel_count > static_cast<double>(limits.max_pixels))
      throw std::runtime_error(
          std::format("the result of {} would exceed --max-pixels {}", name_, limits.max_pixels));
    if (limits.reservation != nullptr)
      limits.reservation->grow(static_cast<size_t>(3 * pixel_count));
    result = kind == Kind::jpeg   ? apply_jpeg_compression(*current, static_cast<int>(parameter))
             : kind == Kind::blur ? apply_gaussian_blur(*current, parameter)
                                  : scale_image(*current, parameter);
    current = &result;
  }
  return result;
}

std::vector<DistortionChain> parse_distortions(std::string_view list) {
  std::vector<DistortionChain> chains;
  for (const std::string& text : split_and_trim(list, ',')) {
    const DistortionChain chain(text);
    if (std::ranges::contains(chains, chain.name(), &DistortionChain::name))
      throw std::invalid_argument(std::format("the distortion {} is listed twice", chain.name()));
    chains.push_back(chain);
  }
  return chains;
}

}  // namespace patchcraft
