// Progress on standard error, shown only if it is a terminal.
#pragma once

#include <cstdint>
#include <string>

#include "base/stopwatch.h"

namespace patchcraft::tools {

// One line that each call of show() overwrites.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { hide(); }

  bool is_enabled() const { return is_enabled_; }

  void show(const std::string& line);

  // Call this before printing anything else.
  void hide();

 private:
  bool is_enabled_;
  bool is_visible_ = false;
};

// Shows the number of processed images, the throughput and the remaining time.
class ImageProgress : public StatusLine {
 public:
  // Counts one image. `total_count` is zero while it is unknown.
  void advance(int64_t total_count);

 private:
  Stopwatch stopwatch_;
  int64_t done_count_ = 0;
};

// "4:05" or "2:04:05".
std::string format_duration(double seconds);

}  // namespace patchcraft::tools
