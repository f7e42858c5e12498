// A command of the program: its options, its help text and the function that runs it. Only
// command_line.cc includes the parser library, CLI11, which is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace patchcraft::tools {

enum ExitStatus {
  kSuccess = 0,
  kSomeFailed = 1,  // Some inputs failed, and the others were processed.
  kFatal = 2,       // A usage error or an exception.
};

struct Option {
  std::string name;  // "--views", "-0,--null", or "PATH" for a positional argument.
  std::string help;
  std::string
      value_name;  // The placeholder in the help text. Empty for a flag, which takes no value.

  // Called with each value. Throws std::invalid_argument to reject it.
  std::function<void(const std::string& text)> parse;

  std::string default_text = {};
  std::string group = "Options";  // The heading in the help text.
  std::string dependency = {};    // An earlier option that this one requires.
  bool is_required = false;
  bool is_repeatable = false;

  void set_required() { is_required = true; }
  void set_dependency(const char* option_name) { dependency = option_name; }
};

struct Command {
  Command(const char* name, const char* summary, const char* examples);

  // Returns the struct that `handler` will receive. Pass its members to the add_* functions.
  template <typename Options>
  Options& set_handler(int (*handler)(const Options&)) {
    const auto values = std::make_shared<Options>();
    run = [handler, values] { return handler(*values); };
    return *values;
  }

  // Each binds an option to `value`, whose current content is the default.
  Option& add_flag(const char* option_name, bool& value, const char* help);
  Option& add_string(const char* option_name, std::string& value, const char* value_name,
                     const char* help);
  Option& add_strings(const char* option_name, std::vector<std::string>& values,
                      const char* value_name, const char* help);
  Option& add_choice(const char* option_name, std::string& value,
                     const std::vector<std::string>& choices, const char* help);
  template <std::integral Integer>  // int, int64_t or uint64_t.
  Option& add_integer(const char* option_name, Integer& value, uint64_t min_value,
                      uint64_t max_value, const char* help);
  Option& add_real(const char* option_name, double& value, double min_value, double max_value,
                   const char* help);

  // Whether the user passed the option. Valid only after parsing, such as in `initializers`.
  bool has_option(std::string_view option_name) const;

  std::string name;
  std::string summary;
  std::string examples;
  std::deque<Option> options;

  // Called in order after parsing, and before `run`.
  std::vector<std::function<void(const Command&)>> initializers;
  std::function<int()> run;  // Returns the exit status.

  // Set by the parser.
  std::vector<std::string> arguments;
  std::vector<std::string> given_option_names;
};

}  // namespace patchcraft::tools
