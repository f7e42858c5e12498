#include "tools/cli/records.h"

#include <format>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/text.h"

namespace patchcraft::tools {
namespace {

using Json = nlohmann::ordered_json;

// Returns the fields of the CSV and JSON formats, in order. Unknown values are null.
Json make_record_fields(const std::string& path, const Detection& detection,
                        const std::string& model_hash) {
  const auto to_json_or_null = [](const std::optional<double>& value) {
    return value ? Json(*value) : Json();
  };
  const auto get_value_if_decoded = [&](const Json& value) {
    return detection.format.empty() ? Json() : value;
  };
  return {
      {"path", path},
      {"verdict", name_of(detection.verdict)},
      {"logit", to_json_or_null(detection.logit)},
      {"spread", to_json_or_null(detection.spread)},
      {"probability", to_json_or_null(detection.probability)},
      {"reason", detection.reason.empty() ? Json() : Json(detection.reason)},
      {"width", get_value_if_decoded(detection.width)},
      {"height", get_value_if_decoded(detection.height)},
      {"format", get_value_if_decoded(detection.format)},
      {"model", model_hash},
      {"reason_code",
       detection.reason_code == ReasonCode::none ? Json() : Json(name_of(detection.reason_code))},
      {"orientation", get_value_if_decoded(detection.orientation)},
      {"region_x", get_value_if_decoded(detection.region.x)},
      {"region_y", get_value_if_decoded(detection.region.y)},
      {"region_width", get_value_if_decoded(detection.region.width)},
      {"region_height", get_value_if_decoded(detection.region.height)},
      {"views", get_value_if_decoded(detection.view_count)},
      {"declared_source",
       detection.declared_source.empty() ? Json() : Json(detection.declared_source)}};
}

std::string format_csv_line(const Json& fields, bool is_header) {
  std::vector<std::string> cells;
  for (const auto& [name, value] : fields.items()) {
    if (is_header) {
      cells.push_back(name);
    } else if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      cells.push_back(name == "path" ? escape_csv_path(text) : escape_csv_cell(text));
    } else {
      cells.push_back(value.is_null() ? "" : value.dump());
    }
  }
  return std::format("{}\n", join(cells, ","));
}

// The path is the last column, so that the column widths do not depend on later records.
std::string format_table_line(std::string_view verdict, std::string_view logit,
                              std::string_view spread, std::optional<std::string_view> probability,
                              std::string_view size, std::string_view format,
                              std::string_view path) {
  return std::format("{:<12} {:>7} {:>6}{} {:>11} {:<6} {}\n", verdict, logit, spread,
                     probability ? std::format(" {:>11}", *probability) : "", size, format, path);
}

}  // namespace

RecordFormatter::RecordFormatter(std::string format_name, std::string model_hash,
                                 bool is_calibrated)
    : format_name_(std::move(format_name)),
      model_hash_(std::move(model_hash)),
      is_calibrated_(is_calibrated) {}

std::string RecordFormatter::format_header() const {
  if (format_name_ == "jsonl") return "";
  if (format_name_ == "csv")
    return format_csv_line(make_record_fields("", {}, ""), /*is_header=*/true);
  return format_table_line("verdict", "logit", "spread",
                           is_calibrated_ ? std::optional("probability") : std::nullopt, "size",
                           "format", std::format("path  (model {})", model_hash_));
}

std::string RecordFormatter::format_record(const std::string& path,
                                           const Detection& detection) const {
  if (format_name_ != "table") {
    const Json fields = make_record_fields(path, detection, model_hash_);
    if (format_name_ == "csv") return format_csv_line(fields, /*is_header=*/false);
    return fields.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  }

  const auto format_number = [](const std::optional<double>& value) {
    return value ? std::format("{:.2f}", *value) : "-";
  };
  const bool is_decoded = !detection.format.empty();
  const std::string reason =
      detection.reason.empty() ? "" : std::format("  ({})", escape_for_terminal(detection.reason));
  const Region& region = detection.region;
  const std::string region_note = region == Region{0, 0, detection.width, detection.height}
                                      ? ""
                                      : std::format("  (region {}x{} at {},{})", region.width,
                                                    region.height, region.x, region.y);
  return format_table_line(
      name_of(detection.verdict), format_number(detection.logit), format_number(detection.spread),
      is_calibrated_ ? std::optional(format_number(detection.probability)) : std::nullopt,
      is_decoded ? std::format("{}x{}", detection.width, detection.height) : "-",
      is_decoded ? detection.format : "-", escape_for_terminal(path) + region_note + reason);
}

}  // namespace patchcraft::tools
