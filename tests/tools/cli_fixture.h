// Runs the program that was built beside the tests.
#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "data/image/decode.h"
#include "tests/model_support.h"

namespace patchcraft::tests {

namespace fs = std::filesystem;
using Json = nlohmann::json;

inline std::vector<Json> parse_json_lines(const std::string& text) {
  std::istringstream lines(text);
  std::vector<Json> records;
  for (std::string line; std::getline(lines, line);) records.push_back(Json::parse(line));
  return records;
}

struct ProcessResult {
  int exit_status;
  std::string stdout_text;
  std::string stderr_text;

  std::vector<Json> parse_records() const { return parse_json_lines(stdout_text); }
};

// A working directory for the program. It contains "model" (with small mosaics) and "a.png".
class CliFixture : public TemporaryDirectory {
 public:
  CliFixture() {
    write("model", serialize_model(make_random_model({32, 64})));
    write("a.png", encode_png(make_random_image(130, 100, 0)));
    fs::create_symlink(fs::read_symlink("/proc/self/exe").replace_filename("patchcraft"),
                       *this / "patchcraft");
    fs::create_symlink(fs::absolute(kRandomReference), *this / "reference");
  }

  // `script` is passed to the shell unescaped.
  ProcessResult run_shell(const std::string& script) const {
    const std::string command =
        "cd '" + path() + "' && { " + script + "; } >.out 2>.err </dev/null";
    const int exit_status = std::system(command.c_str());
    return {WEXITSTATUS(exit_status), read_text_file(*this / ".out"),
            read_text_file(*this / ".err")};
  }

  ProcessResult run(const std::string& arguments) const {
    return run_shell("./patchcraft " + arguments);
  }

  ProcessResult detect(const std::string& arguments) const {
    return run("detect --model model --format jsonl " + arguments);
  }
};

}  // namespace patchcraft::tests
