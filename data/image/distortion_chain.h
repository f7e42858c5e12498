// A sequence of distortions, parsed from text such as "none", "jpeg:95" or "resize:0.5+jpeg:85".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/image/decode.h"

namespace patchcraft {

class DistortionChain {
 public:
  // Throws std::invalid_argument, naming the invalid step.
  explicit DistortionChain(std::string_view text);

  // The canonical spelling: "resize:0.5" for "Resize:.50".
  const std::string& name() const { return name_; }

  bool is_identity() const { return steps_.empty(); }

  // Takes RGB without alpha. Throws std::runtime_error if a result would exceed `limits`.
  Image apply(const Image& image, const DecodeLimits& limits = {}) const;

 private:
  enum class Kind { jpeg, blur, resize };
  struct Step {
    Kind kind;
    double parameter;
  };

  std::string name_;
  std::vector<Step> steps_;
};

// Parses a comma-separated list. Throws std::invalid_argument if it has a chain twice.
std::vector<DistortionChain> parse_distortions(std::string_view list);

}  // namespace patchcraft
