#include "data/dataset/class_monitor.h"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "base/files.h"
#include "base/text.h"
#include "data/image/decode.h"

namespace patchcraft {

void ClassMonitor::check_class(bool generated) {
  int64_t& readable_index = readable_indices_.at(generated ? 1 : 0);
  std::string last_error;
  for (int64_t offset = 0; offset < dataset_.size(); ++offset) {
    const int64_t index = (readable_index + offset) % dataset_.size();
    if (dataset_.samples[index].generated != generated) continue;
    const auto status =
        catch_file_error([&] { read_image(dataset_.get_path(index), {max_pixels_}); });
    if (status) {
      readable_index = index;
      return;
    }
    last_error =
        std::format("{}: {}", escape_for_terminal(dataset_.get_path(index)), status.error());
  }
  throw std::runtime_error(std::format("none of the {} images to {} on can be read, such as {}",
                                       get_class_name(generated), purpose_, last_error));
}

void ClassMonitor::check_failures(const std::vector<UnreadableFile>& unreadable_files) {
  for (const bool generated : {false, true}) {
    const auto is_in_class = [&](const UnreadableFile& file) {
      return dataset_.samples[file.index].generated == generated;
    };
    if (std::ranges::any_of(unreadable_files, is_in_class)) check_class(generated);
  }
}

}  // namespace patchcraft
