// The public interface: classifies an image as AI-generated or real. This header includes no header
// of the network or of another library.
#pragma once

#if __cplusplus < 202002L
#error "patchcraft needs C++20: compile with -std=c++20"
#endif

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/image/decode.h"
#include "engine/device.h"

namespace patchcraft {

struct Model;  // See models/model.h.

enum class Verdict { generated, real, inconclusive, error };

const char* name_of(Verdict verdict);

// The cause of a verdict, for programs. Unlike the text in Detection::reason, the names are stable.
enum class ReasonCode {
  none,  // The logit gives the verdict.
  unreadable,
  non_finite_output,
  too_small,
  too_transparent,
  no_texture,
  greyscale,
  inside_band,
  views_disagree,
  declared_generated,  // The metadata give the verdict; see Detection::declared_source.
};

const char* name_of(ReasonCode reason_code);

// A rectangle of pixels. (x, y) is its top left corner.
struct Region {
  int64_t x = 0;
  int64_t y = 0;
  int64_t width = 0;
  int64_t height = 0;

  bool operator==(const Region&) const = default;
};

// The network scores several views of an image. A view is one random sample of its patches.
struct Detection {
  Verdict verdict = Verdict::error;
  std::string reason = {};  // Why the verdict is inconclusive or error, and any decoder warning.

  // Present whenever patches could be sampled.
  std::optional<double> logit = {};   // The mean over the views; positive for "generated".
  std::optional<double> spread = {};  // The standard deviation of the views' logits.

  std::optional<double> probability = {};  // Of "generated". Only from a calibrated model.

  // Zero and empty if the file could not be read. The size is that after applying `orientation`.
  int64_t width = 0;
  int64_t height = 0;
  std::string format = {};

  ReasonCode reason_code = ReasonCode::none;
  int orientation = 1;  // The EXIF orientation that was applied, in [1, 8]; 1 is the identity.
  Region region = {};   // The part of the oriented image that the patches were sampled from.
  int view_count = 0;   // The number of views that were scored.

  // What the file's metadata declare, such as "c2pa:trainedAlgorithmicMedia", or "". Signatures are
  // not verified. Always "" under Policy::benchmark.
  std::string declared_source = {};
};

// How an image is preprocessed.
enum class Policy {
  // The paper's protocol: samples the whole image as stored, ignores alpha, enlarges an image
  // smaller than a patch, and never abstains.
  benchmark,
  // Applies the file's orientation, samples only the opaque pixels of the content region, and
  // abstains (the verdict is inconclusive) on images for which the model is not valid.
  detection,
};

inline constexpr int kMaxViews = 256;

struct DetectorOptions {
  int views = 4;  // The number of views per image, in [1, kMaxViews].
  uint64_t seed = 0;
  Backend backend = {};
  int64_t max_pixels = kDefaultMaxPixels;
  Policy policy = Policy::detection;
};

// Thread-safe. A result depends only on the input, the model, the options and the processor's
// instruction set.
class Detector {
 public:
  // The constructors and with_model() throw if the model is unreadable or the options are invalid
  // or unsupported. Without a model argument, the detector uses the built-in model.
  explicit Detector(const DetectorOptions& options = {});
  explicit Detector(Model model, const DetectorOptions& options = {});
  static Detector with_model(const std::string& path, const DetectorOptions& options = {});

  // Copies share one model. A move is a copy too, so that no Detector is ever empty.
  Detector(const Detector&) = default;
  Detector& operator=(const Detector&) = default;

  // An unreadable file gives Verdict::error, not an exception. `on_image_decoded` is called with
  // the decoded image, as stored, before it is freed.
  Detection detect_file(const std::string& path,
                        const std::function<void(const Image&)>& on_image_decoded = nullptr) const;

  // As detect_file(), for the contents of a file in memory.
  Detection detect_buffer(std::span<const uint8_t> bytes) const;
  Detection detect_buffer(std::string_view bytes) const;

  Detection detect(const Image& image) const;

 private:
  class Pipeline;

  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace patchcraft
