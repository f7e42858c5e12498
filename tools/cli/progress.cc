#include "tools/cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <format>
#include <utility>

namespace patchcraft::tools {

StatusLine::StatusLine() : is_enabled_(isatty(STDERR_FILENO) != 0) {}

void StatusLine::show(const std::string& line) {
  if (is_enabled_) std::fprintf(stderr, "\r%s\033[K", line.c_str());
  is_visible_ = is_enabled_;
}

void StatusLine::hide() {
  if (std::exchange(is_visible_, false)) std::fputs("\r\033[K", stderr);
}

void ImageProgress::advance(int64_t total_count) {
  ++done_count_;
  const double seconds = stopwatch_.get_elapsed_seconds();
  if (!is_enabled() || seconds < 0.5) return;
  const double images_per_second = static_cast<double>(done_count_) / seconds;
  const double remaining_seconds =
      static_cast<double>(total_count - done_count_) / images_per_second;
  show(total_count < done_count_
           ? std::format("{} images, {:.1f} per second", done_count_, images_per_second)
           : std::format("{} of {} images, {:.1f} per second, {} left", done_count_, total_count,
                         images_per_second, format_duration(remaining_seconds)));
}

std::string format_duration(double seconds) {
  const int64_t total_seconds = std::llround(std::max(seconds, 0.0));
  if (total_seconds < 3600) return std::format("{}:{:02}", total_seconds / 60, total_seconds % 60);
  return std::format("{}:{:02}:{:02}", total_seconds / 3600, total_seconds / 60 % 60,
                     total_seconds % 60);
}

}  // namespace patchcraft::tools
