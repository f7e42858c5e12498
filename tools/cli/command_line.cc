// Translates the commands' option declarations to CLI11.
#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <print>
#include <stdexcept>
#include <utility>

#include "base/text.h"

namespace patchcraft::tools {
namespace {

constexpr const char* kFooter = R"(
Examples:
  patchcraft detect photo.jpg
  patchcraft detect images/ --format csv > scores.csv
  patchcraft explain photo.jpg --out why.html
  patchcraft train --data images/ --out run
  patchcraft eval --data labelled/ --report report.html
  patchcraft smash photo.jpg --out mosaics
  patchcraft convert RPTC.pth model.safetensors
  patchcraft detect --help

Exit status: 0 on success, 1 if some inputs failed and the others were processed,
2 for a usage error or a fatal error.)";

// CLI11 parses "[a,b]" as a list, and ends a subcommand's positional arguments at "--". Such
// arguments get a NUL prefix, which cannot occur in argv. add_option removes the prefix.
std::vector<std::string> escape_arguments(const std::vector<std::string>& arguments) {
  std::vector<std::string> escaped;
  bool is_positional = false;
  for (const std::string& argument : arguments) {
    if (argument == "--" && !std::exchange(is_positional, true)) continue;
    escaped.push_back(is_positional || argument.starts_with('[') ? '\0' + argument : argument);
  }
  return {escaped.rbegin(), escaped.rend()};  // CLI11 consumes them from the back.
}

void add_option(CLI::App& app, Command& command, const Option& option) {
  const auto parse = [&](const std::string& text) {
    command.given_option_names.push_back(option.name);
    try {
      option.parse(text.substr(text.starts_with('\0') ? 1 : 0));
    } catch (const std::invalid_argument& error) {
      throw CLI::ValidationError(option.name, error.what());
    }
  };
  const auto parse_each = [parse](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) parse(text);
  };
  CLI::Option* added =
      option.value_name.empty() ? app.add_flag_callback(option.name, [parse] { parse(""); })
      : option.is_repeatable
          ? app.add_option_function<std::vector<std::string>>(option.name, parse_each)
          : app.add_option_function<std::string>(option.name, parse);
  added->description(option.help)->type_name(option.value_name)->default_str(option.default_text);
  added->group(option.group)->required(option.is_required);
  if (!option.dependency.empty()) added->needs(option.dependency);
}

}  // namespace

int run_command_line(std::span<Command> commands, const std::vector<std::string>& arguments) {
  CLI::App app("PatchCraft: detects AI-generated images by their texture.", "patchcraft");
  app.footer(kFooter);
  app.set_version_flag("--version", "patchcraft " PATCHCRAFT_VERSION);
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App* /*app*/, const CLI::Error& error) {
    return escape_for_terminal(error.what()) + "\nRun with --help for more information.\n";
  });
  Command* selected = nullptr;
  for (Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    subcommand.footer("\nExamples:" + command.examples);
    subcommand.callback([&] { selected = &command; });
    for (const Option& option : command.options) add_option(subcommand, command, option);
  }

  try {
    app.parse(escape_arguments(arguments));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kFatal;
  }
  if (selected == nullptr) {
    std::print(stderr, "{}", app.help());
    return kFatal;
  }
  selected->arguments = arguments;
  for (const auto& initialize : selected->initializers) initialize(*selected);
  return selected->run();
}

}  // namespace patchcraft::tools
