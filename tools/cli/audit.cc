#include "data/dataset/audit.h"

#include <nlohmann/json.hpp>

#include <format>

#include "base/text.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"
#include "tools/cli/progress.h"

namespace patchcraft::tools {
namespace {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

struct AuditOptions {
  std::string data_path;
  std::string format = "table";
  DatasetOptions dataset;
  int64_t max_pixels = kDefaultMaxPixels;
  int thread_count = 1;
};

// Formats a heading with the entry count, followed by the first few entries.
std::string format_truncated_list(const char* heading, const std::vector<std::string>& entries) {
  constexpr size_t kMaxListedCount = 20;
  std::string text = std::format("{}: {}\n", heading, entries.size());
  for (size_t i = 0; i < std::min(entries.size(), kMaxListedCount); ++i)
    text += "  " + entries[i] + "\n";
  if (entries.size() > kMaxListedCount)
    text +=
        std::format("  and {} more; --format json lists all\n", entries.size() - kMaxListedCount);
  return text + "\n";
}

std::string format_duplicates(const Duplicates& group, const Dataset& data) {
  constexpr size_t kMaxListedCount = 5;
  std::string text = std::format("{} {}, {}{}", group.sample_indices.size(),
                                 group.is_identical ? "identical" : "similar",
                                 group.spans_splits ? "across splits" : "within a split",
                                 group.has_both_labels ? ", with both labels" : "");
  for (size_t i = 0; i < std::min(group.sample_indices.size(), kMaxListedCount); ++i)
    text += "\n    " + escape_for_terminal(data.get_path(group.sample_indices[i]));
  return text + (group.sample_indices.size() > kMaxListedCount ? "\n    ..." : "");
}

// `messages` maps sample indices to an error or a note.
std::string format_file_list(const char* heading, const std::map<int64_t, std::string>& messages,
                             const Dataset& data) {
  std::vector<std::string> entries;
  for (const auto& [index, message] : messages)
    entries.push_back(escape_for_terminal(data.get_path(index)) + ": " +
                      escape_for_terminal(message));
  return format_truncated_list(heading, entries);
}

// A shortcut is a file property, such as the format, that predicts the label.
std::string format_audit_table(const Audit& audit, const Dataset& data) {
  Rows count_rows = {{"split", "real", "generated"}};
  for (const auto& [split, count] : audit.class_counts)
    count_rows.push_back(
        {get_split_name(split), std::to_string(count[0]), std::to_string(count[1])});
  std::vector<std::string> duplicates;
  for (const Duplicates& group : audit.duplicates)
    duplicates.push_back(format_duplicates(group, data));
  Rows shortcuts = {{"property", "images", "accuracy %", "mode of real", "mode of generated"}};
  for (const Shortcut& shortcut : audit.shortcuts) {
    shortcuts.push_back({shortcut.property, std::to_string(shortcut.image_count),
                         std::format("{:.1f}", 100 * shortcut.accuracy),
                         shortcut.most_frequent_values[0], shortcut.most_frequent_values[1]});
  }
  return std::format(
      "{}\n{}{}{}Predicting the label from one property (chance is 50 %):\n{}\n{}\n",
      format_table(count_rows), format_file_list("Unreadable files", audit.errors, data),
      format_file_list("Damaged but readable files", audit.damage_notes, data),
      format_truncated_list("Groups of duplicates", duplicates), format_table(shortcuts),
      audit.warnings.empty() ? "None of these checks found a problem."
                             : join(audit.warnings, "\n"));
}

std::string format_audit_json(const Audit& audit, const Dataset& data) {
  Json document;
  for (const char* key : {"splits", "unreadable", "damaged", "duplicates", "shortcuts"})
    document[key] = Json::array();
  for (const auto& [split, count] : audit.class_counts)
    document["splits"].push_back(
        {{"split", get_split_name(split)}, {"real", count[0]}, {"generated", count[1]}});
  for (const auto& [sample_index, error] : audit.errors)
    document["unreadable"].push_back({{"path", data.get_path(sample_index)}, {"reason", error}});
  for (const auto& [sample_index, note] : audit.damage_notes)
    document["damaged"].push_back({{"path", data.get_path(sample_index)}, {"reason", note}});
  for (const Duplicates& group : audit.duplicates) {
    Json paths;
    for (const int64_t sample_index : group.sample_indices)
      paths.push_back(data.get_path(sample_index));
    document["duplicates"].push_back({{"paths", paths},
                                      {"identical", group.is_identical},
                                      {"across_splits", group.spans_splits},
                                      {"both_labels", group.has_both_labels}});
  }
  for (const Shortcut& shortcut : audit.shortcuts) {
    document["shortcuts"].push_back({{"property", shortcut.property},
                                     {"images", shortcut.image_count},
                                     {"accuracy", shortcut.accuracy},
                                     {"serious", shortcut.is_significant}});
  }
  document["warnings"] = audit.warnings;
  return document.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

int run_audit(const AuditOptions& options) {
  Dataset data = find_dataset(options.data_path, options.dataset);
  std::erase_if(data.samples, [](const Sample& sample) { return sample.is_duplicate; });
  print_notes(data.notes);
  ImageProgress progress;
  const Audit result = audit_dataset(data, options.max_pixels, options.thread_count,
                                     [&] { progress.advance(data.size()); });
  progress.hide();
  print_result("{}", options.format == "json" ? format_audit_json(result, data)
                                              : format_audit_table(result, data));
  return result.errors.empty() ? kSuccess : kSomeFailed;
}

}  // namespace

Command make_audit_command() {
  Command command("audit", "Find duplicates, and file properties that reveal the label", R"(
  patchcraft audit labelled/
  patchcraft audit labels.csv --format json)");
  AuditOptions& options = command.set_handler(run_audit);
  command.add_string("DATA", options.data_path, "PATH", kDataHelp).set_required();
  command.add_choice("--format", options.format, {"table", "json"}, "Output format");
  add_max_pixels_option(command, options.max_pixels);
  add_threads_option(command, options.thread_count);
  add_dataset_options(command, options.dataset);
  return command;
}

}  // namespace patchcraft::tools
