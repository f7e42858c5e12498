#include "tools/cli/command.h"

#include <algorithm>
#include <charconv>
#include <format>
#include <stdexcept>

#include "base/text.h"

namespace patchcraft::tools {
namespace {

// Decimal only: 010 is ten, and -1 does not wrap around.
template <typename Number>
Number parse_in_range(const std::string& text, Number min_value, Number max_value) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == '\0' && value >= min_value && value <= max_value)
    return value;
  throw std::invalid_argument(std::format("expected {} from {} to {}, got '{}'",
                                          std::integral<Number> ? "an integer" : "a number",
                                          min_value, max_value, text));
}

std::string check_not_empty(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("the value is empty");
  return text;
}

}  // namespace

Command::Command(const char* name, const char* summary, const char* examples)
    : name(name), summary(summary), examples(examples) {}

Option& Command::add_flag(const char* option_name, bool& value, const char* help) {
  return options.emplace_back(option_name, help, "",
                              [&value](const std::string& /*text*/) { value = true; });
}

Option& Command::add_string(const char* option_name, std::string& value, const char* value_name,
                            const char* help) {
  const auto parse = [&value](const std::string& text) { value = check_not_empty(text); };
  return options.emplace_back(option_name, help, value_name, parse, value);
}

Option& Command::add_strings(const char* option_name, std::vector<std::string>& values,
                             const char* value_name, const char* help) {
  const auto parse = [&values](const std::string& text) {
    values.push_back(check_not_empty(text));
  };
  Option& option = options.emplace_back(option_name, help, value_name, parse);
  option.is_repeatable = true;
  return option;
}

Option& Command::add_choice(const char* option_name, std::string& value,
                            const std::vector<std::string>& choices, const char* help) {
  const auto parse = [&value, choices](const std::string& text) {
    const auto choice = std::ranges::find(choices, to_lower_case(text), to_lower_case);
    if (choice == choices.end()) {
      throw std::invalid_argument(
          std::format("expected one of {}; got '{}'", join(choices, ", "), text));
    }
    value = *choice;
  };
  return options.emplace_back(option_name, help, join(choices, "|"), parse, value);
}

template <std::integral Integer>
Option& Command::add_integer(const char* option_name, Integer& value, uint64_t min_value,
                             uint64_t max_value, const char* help) {
  const auto parse = [=, &value](const std::string& text) {
    value = static_cast<Integer>(parse_in_range(text, min_value, max_value));
  };
  return options.emplace_back(option_name, help, "N", parse, std::to_string(value));
}

template Option& Command::add_integer(const char*, int&, uint64_t, uint64_t, const char*);
template Option& Command::add_integer(const char*, int64_t&, uint64_t, uint64_t, const char*);
template Option& Command::add_integer(const char*, uint64_t&, uint64_t, uint64_t, const char*);

Option& Command::add_real(const char* option_name, double& value, double min_value,
                          double max_value, const char* help) {
  const auto parse = [=, &value](const std::string& text) {
    value = parse_in_range(text, min_value, max_value);
  };
  return options.emplace_back(option_name, help, "X", parse, std::format("{}", value));
}

bool Command::has_option(std::string_view option_name) const {
  return std::ranges::contains(given_option_names, option_name);
}

}  // namespace patchcraft::tools
