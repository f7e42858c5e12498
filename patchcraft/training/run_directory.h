// The files of one training run.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace patchcraft {

// Holds a lock on the directory, so that no other run can use it.
class RunDirectory {
 public:
  static constexpr const char* kModel = "model.safetensors";
  static constexpr const char* kCheckpoint = "checkpoint.safetensors";
  static constexpr const char* kLog = "log.jsonl";
  static constexpr const char* kReport = "report.html";
  static constexpr std::array kFileNames = {kModel, kCheckpoint, kLog, kReport};

  // Creates the directory unless it exists.
  explicit RunDirectory(std::string path);
  RunDirectory(const RunDirectory&) = delete;
  RunDirectory& operator=(const RunDirectory&) = delete;
  ~RunDirectory();

  std::string get_path(const char* file_name) const;
  bool has_file(const char* file_name) const;
  bool has_any_file() const;

  void save_file(const char* file_name, std::string_view bytes);

  // Saves a new run's first checkpoint, and only then removes the files of the earlier run. A split
  // file is kept if the provenance of another model in the directory refers to it.
  void replace_run(std::string_view checkpoint_bytes);

  // Removes the lines after the first `line_count`, which a resumed run will log again. Returns the
  // number of lines left.
  int64_t truncate_log(int64_t line_count) const;
  void append_to_log(std::string_view line) const;

 private:
  std::string path_;
  int lock_descriptor_ = -1;
  std::map<std::string, std::filesystem::perms> removed_file_permissions_;  // By file name.
};

}  // namespace patchcraft
