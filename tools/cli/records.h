// The records that `detect` prints, in its three formats.
#pragma once

#include <string>

#include "patchcraft/detection/detector.h"

namespace patchcraft::tools {

class RecordFormatter {
 public:
  // `format_name` is "table", "csv" or "jsonl".
  RecordFormatter(std::string format_name, std::string model_hash, bool is_calibrated);

  // Each result is empty or ends in a newline.
  std::string format_header() const;
  std::string format_record(const std::string& path, const Detection& detection) const;

 private:
  std::string format_name_;
  std::string model_hash_;
  bool is_calibrated_;
};

}  // namespace patchcraft::tools
