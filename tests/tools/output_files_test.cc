// The rules for output files in docs/commands.md, on every command that writes one.
#include <algorithm>
#include <format>
#include <set>

#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

struct WritingCommand {
  std::string arguments;  // Without the model.
  std::string output_path;
};

const std::vector<WritingCommand> kCommands = {
    {"detect - --views 1 --report out <paths --threads 1 --model", "out"},
    {"eval --data list.csv --bootstrap 0 --scores out --threads 1 --model", "out"},
    {"eval --data list.csv --bootstrap 0 --report out --threads 1 --model", "out"},
    {"explain a.png --views 1 --map-views 1 --out out.png --threads 1 --model", "out.png"},
    {"smash a.png --out . --model", "rich.png"},
    {"calibrate --data list.csv --views 1 --out out --threads 1 --model", "out"},
    {"refit --data many --out out --threads 1 --model", "out"},
    {"convert", "out"}};

class OutputFixture : public CliFixture {
 public:
  OutputFixture() {
    write("model", serialize_model(make_random_model({8, 16})));
    for (int index = 0; index < 76; ++index) {
      write(std::format("many/{}/{}.png", index % 2 == 0 ? "real" : "fake", index),
            encode_png(make_random_image(16, 16, index)));
    }
    write("b.png", encode_png(make_random_image(100, 100, 1)));
    write("paths", "a.png\nb.png\n");
    // calibrate refuses a model that is worse than chance.
    const std::vector<Json> records = detect("a.png b.png --views 1").parse_records();
    const int label = records.at(0)["logit"] > records.at(1)["logit"] ? 1 : 0;
    write("list.csv", std::format("path,label\na.png,{}\nb.png,{}\n", label, 1 - label));
  }

  static std::string format_command(const WritingCommand& command, const std::string& model,
                                    const std::string& flags) {
    return std::format("./patchcraft {} {} {} {} >/dev/null", command.arguments, model,
                       command.arguments == "convert" ? "out" : "", flags);
  }

  ProcessResult run_command(const WritingCommand& command, const std::string& flags = "") const {
    return run_shell(format_command(command, "model", flags));
  }

  int64_t count_temporary_files() const {
    return std::ranges::count_if(fs::directory_iterator(path()), [](const auto& entry) {
      return entry.path().extension() == ".tmp";
    });
  }
};

TEST_CASE("every output rejects an input, an unrelated file and a write-protected file") {
  const OutputFixture fixture;
  for (const WritingCommand& command : kCommands) {
    INFO(command.arguments);
    const std::string output = fixture / command.output_path;
    fs::create_hard_link(fixture / "model", output);
    CHECK(fixture.run_command(command, "--force").stderr_text == Containing{"same file as input"});
    fs::remove(output);

    fixture.write(command.output_path, "foreign");
    CHECK(fixture.run_command(command).stderr_text == Containing{"--force"});
    fs::permissions(output, fs::perms::owner_read);
    CHECK(fixture.run_command(command, "--force").stderr_text == Containing{"write-protected"});
    CHECK(read_text_file(output) == "foreign");
    fs::remove(output);
  }
}

TEST_CASE("every output is the old file after a failed write or a signal, or else the new one") {
  const OutputFixture fixture;
  REQUIRE(fixture.run_shell("mkfifo fifo").exit_status == 0);
  for (const WritingCommand& command : kCommands) {
    INFO(command.arguments);
    const std::string target = fixture.write("target", "old");
    constexpr fs::perms kPermissions = fs::perms::owner_read | fs::perms::owner_write;
    fs::permissions(target, kPermissions);
    fs::create_symlink("target", fixture / command.output_path);

    const ProcessResult complete = fixture.run_command(command, "--force");
    REQUIRE_MESSAGE(complete.exit_status == 0, complete.stderr_text);
    CHECK(fs::is_symlink(fixture / command.output_path));
    CHECK(fs::status(target).permissions() == kPermissions);
    const size_t last_block = (fs::file_size(target) - 1) / 512;

    fixture.write("target", "old");
    for (const size_t block_count : std::set<size_t>{0, last_block / 2, last_block}) {
      CAPTURE(block_count);
      CHECK(fixture
                .run_shell(std::format("ulimit -f {}; {}", block_count,
                                       OutputFixture::format_command(command, "model", "--force")))
                .exit_status == 2);
      CHECK(read_text_file(target) == "old");
    }
    // Opening the FIFO for writing returns once the command has opened it as its model.
    CHECK(fixture
              .run_shell(OutputFixture::format_command(command, "fifo", "--force") +
                         " & exec 3>fifo; kill -TERM $!; wait $!")
              .exit_status == 128 + 15);
    CHECK(read_text_file(target) == "old");
    CHECK(fixture.count_temporary_files() == 0);
    fs::remove(fixture / command.output_path);
  }
}

TEST_CASE("an output survives a signal between two images, and a second writer") {
  const OutputFixture fixture;
  REQUIRE(fixture.run_shell("mkfifo fifo").exit_status == 0);
  const WritingCommand& scores_command = kCommands[1];
  fs::copy(fixture / "list.csv", fixture / "complete.csv");
  fixture.write("list.csv", read_text_file(fixture / "list.csv") + "fifo,0\n");
  fixture.write("paths", "a.png\nfifo\n");
  for (const WritingCommand& command : {kCommands[0], kCommands[2], kCommands[5], scores_command}) {
    for (const int signal_number : {9, 15}) {
      INFO(command.arguments, ", signal ", signal_number);
      fixture.write("out", "old");
      CHECK(fixture
                .run_shell(std::format("{} & exec 3>fifo; kill -{} $!; wait $!",
                                       OutputFixture::format_command(command, "model", "--force"),
                                       signal_number))
                .exit_status == 128 + signal_number);
      CHECK(read_text_file(fixture / "out") == "old");
    }
  }
  CHECK(read_text_file(fixture / "out.partial") == Containing{"b.png"});
  CHECK(fixture.run("eval --from out.partial").stderr_text == Containing{"unfinished"});

  const ProcessResult concurrent = fixture.run_shell(
      OutputFixture::format_command(scores_command, "model", "--force") +
      " & exec 3>fifo; ./patchcraft eval --data complete.csv --model model --scores out --force;"
      " cat a.png >&3; exec 3>&-; wait $!");
  CHECK(concurrent.exit_status == 0);
  CHECK(concurrent.stderr_text == Containing{"another process is writing it"});
  CHECK(std::ranges::count(read_text_file(fixture / "out"), '\n') == 4);
  CHECK_FALSE(fs::exists(fixture / "out.partial"));
}

TEST_CASE("an output replaces its own kind without --force, but no model and no other report") {
  const OutputFixture fixture;
  for (const WritingCommand& command : kCommands) {
    INFO(command.arguments);
    fs::remove(fixture / "out");
    REQUIRE(fixture.run_command(command).exit_status == 0);
    const bool is_new_model =
        command.arguments.starts_with("calibrate") || command.arguments.starts_with("refit");
    CHECK(fixture.run_command(command).exit_status == (is_new_model ? 2 : 0));
  }
  fs::remove(fixture / "out");
  REQUIRE(fixture.run_command(kCommands[0]).exit_status == 0);
  CHECK(fixture.run_command(kCommands[2]).stderr_text ==
        Containing{"not an earlier output of the same"});
  CHECK(fixture.run("convert model out.onnx").stderr_text == Containing{"*.safetensors"});
}

}  // namespace
}  // namespace patchcraft::tests
