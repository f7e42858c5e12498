// The program with pipes, unreadable files, symbolic link loops, non-UTF-8 names, full disks and
// existing output files.
#include <sys/stat.h>
#include <unistd.h>

#include "tests/tools/resource_limits.h"

namespace patchcraft::tests {
namespace {

// Adds the directory "data", with one image per class.
class FilesystemFixture : public CliFixture {
 public:
  FilesystemFixture() {
    write("data/real/a.png", read_text_file(*this / "a.png"));
    write("data/fake/b.png", encode_png(make_random_image(130, 100, 1)));
  }

  // Opening a pipe blocks without using CPU time, so this limits the wall-clock time.
  ProcessResult run_with_timeout(const std::string& arguments) const {
    return run_shell("timeout -s KILL 60 ./patchcraft " + arguments);
  }
};

TEST_CASE("a pipe in a directory is never opened, and one given as an argument is read") {
  const FilesystemFixture fixture;
  REQUIRE(mkfifo((fixture / "data/real/pipe.png").c_str(), 0600) == 0);
  const ProcessResult detect_result = fixture.run_with_timeout("detect data --model model");
  CHECK(detect_result.exit_status == 1);
  CHECK(detect_result.stdout_text == Containing{"not a regular file"});
  const ProcessResult eval_result = fixture.run_with_timeout("eval --data data --model model");
  CHECK(eval_result.exit_status == 0);
  CHECK(eval_result.stderr_text ==
        Containing{"left out 1 pipes or devices, such as real/pipe.png"});
  CHECK(fixture.run_shell("cat a.png | ./patchcraft detect /dev/stdin --model model").exit_status ==
        0);
}

TEST_CASE("an unreadable file or directory is reported, and the rest is scored") {
  const FilesystemFixture fixture;
  fixture.write("data/real/locked.png", read_text_file(fixture / "a.png"));
  fs::create_directory(fixture / "closed");
  // Root drops the capabilities that bypass file permissions.
  const std::string command_prefix =
      geteuid() == 0 ? "setpriv --inh-caps=-all --bounding-set=-dac_override,-dac_read_search "
                     : "";
  if (fixture
          .run_shell("chmod 0 closed data/real/locked.png; " + command_prefix + "test ! -r closed")
          .exit_status != 0) {
    MESSAGE("Skipped: nothing can be made unreadable here");
    return;
  }
  const auto run = [&](const std::string& command) {
    return fixture.run_shell(command_prefix + "./patchcraft " + command + " --model model");
  };
  const ProcessResult detect_result = run("detect closed data --format jsonl");
  CHECK(detect_result.exit_status == 1);
  std::vector<bool> is_denied;
  for (const Json& record : detect_result.parse_records())
    is_denied.push_back(record.at("reason") == "Permission denied");
  CHECK(is_denied == std::vector<bool>{true, false, false, true});
  const ProcessResult eval_result = run("eval --data data");
  CHECK(eval_result.exit_status == 1);
  CHECK(eval_result.stderr_text == Containing{"locked.png: Permission denied"});
  CHECK(run("explain a.png --out data/real/locked.png").stderr_text ==
        Containing{"cannot write data/real/locked.png: it is write-protected"});
  fs::permissions(fixture / "closed", fs::perms::owner_all);
}

TEST_CASE("traversal terminates on symbolic link loops, and on exponentially many linked paths") {
  const FilesystemFixture fixture;
  fs::create_directory_symlink("..", fixture / "data/real/up");
  fs::create_symlink("self.png", fixture / "data/fake/self.png");
  const ProcessResult loop_result = fixture.run("eval --data data --model model");
  CHECK(loop_result.exit_status == 1);
  CHECK(loop_result.stderr_text == Containing{"skipping data/fake/self.png: Too many levels"});

  for (int level = 0; level < 30; ++level) {
    const fs::path directory = fixture / ("links/" + std::to_string(level));
    fs::create_directories(directory);
    for (const char* name : {"left", "right"})
      fs::create_directory_symlink("../" + std::to_string(level + 1), directory / name);
  }
  const ProcessResult expansion_result =
      run_with_rlimits(fixture, "detect links a.png --model model --threads 1");
  CHECK(expansion_result.exit_status == 1);
  CHECK(expansion_result.stdout_text == Containing{"too many paths lead through"});
  CHECK(expansion_result.stdout_text == Containing{"a.png"});
}

TEST_CASE("names that are not UTF-8 are scored, and are printed as valid UTF-8") {
  const FilesystemFixture fixture;
  fs::create_directory(fixture / "sets");
  fs::rename(fixture / "data/real/a.png", fixture / "data/real/caf\xe9.png");
  for (const char* set : {"sets/\xff", "sets/plain"})
    fs::copy(fixture / "data", fixture / set, fs::copy_options::recursive);
  for (const char* command :
       {"detect sets --model model --views 1 --report page.html",
        "detect sets --model model --views 1 --format jsonl",
        "eval --data sets --model model --scores scores.csv --report page.html --force",
        "eval --from scores.csv --format json", "audit sets", "audit sets --format json"}) {
    INFO(command);
    const ProcessResult result = fixture.run(command);
    CHECK(result.exit_status < 2);
    const std::string output_text =
        result.stdout_text + result.stderr_text + read_text_file(fixture / "page.html");
    CHECK(output_text.find_first_of("\xe9\xff") == output_text.npos);
  }
  // A CSV file keeps the bytes, so that the path still names the file.
  CHECK(read_text_file(fixture / "scores.csv") == Containing{"sets/\xff/real/caf\xe9.png,0,"});
}

TEST_CASE("a closed pipe on standard output stops the command") {
  const CliFixture fixture;
  // The list is infinite.
  const std::string pipeline =
      "yes absent.png 2>/dev/null | { timeout -s KILL 60 env $signal ./patchcraft detect - "
      "--model model; echo status $? >&2; } | head -n 2";
  CHECK(fixture.run_shell("signal=--default-signal=PIPE; " + pipeline).stderr_text ==
        "status 141\n");
  CHECK(fixture.run_shell("signal=--ignore-signal=PIPE; " + pipeline).stderr_text ==
        "patchcraft: cannot write the results: Broken pipe\nstatus 2\n");
}

TEST_CASE("a full disk is an error, and the earlier output is preserved") {
  const FilesystemFixture fixture;
  const std::string command =
      "./patchcraft explain a.png --model model --views 1 --map-views 1 --out ";
  REQUIRE(fixture.run_shell("mkdir out; " + command + "out/page.html").exit_status == 0);
  const std::string page = read_text_file(fixture / "out/page.html");
  const ProcessResult full_disk_result =
      fixture.run_shell("ulimit -f 4; " + command + "out/page.html");
  CHECK(full_disk_result.exit_status == 2);
  CHECK(full_disk_result.stderr_text == Containing{"cannot write out/page.html"});
  CHECK(read_text_file(fixture / "out/page.html") == page);
  CHECK(std::distance(fs::directory_iterator(fixture / "out"), {}) == 1);

  for (const std::string redirection : {">/dev/full", "--scores /dev/full"}) {
    const ProcessResult result = fixture.run("eval --data data --model model " + redirection);
    CHECK(result.exit_status == 2);
    CHECK(result.stderr_text == Containing{"No space left"});
  }
}

TEST_CASE("explain and smash replace their own images, and no other files") {
  const CliFixture fixture;
  const Image photo = make_random_image(1020, 8, 0);  // The width of explain's output.
  const std::string explain = "explain a.png --model model --views 1 --map-views 1 --out ";
  const std::string smash = "smash a.png --model model --out .";
  struct Conflict {
    std::string command;
    std::string name;
    std::string bytes;
  };
  for (const Conflict& conflict :
       std::vector<Conflict>{{explain + "b.png", "b.png", encode_png(photo)},
                             {explain + "b.jpg", "b.jpg", encode_jpeg(photo, 75)},
                             {explain + "c.png", "c.png", "no known format"},
                             {smash, "rich.png", encode_png(photo)},
                             {smash, "patches.csv", "my,own\n"}}) {
    INFO(conflict.name);
    const std::string path = fixture.write(conflict.name, conflict.bytes);
    CHECK(fixture.run(conflict.command).stderr_text == Containing{"choose another name"});
    CHECK((read_text_file(path) == conflict.bytes));
    fs::remove(path);
    for (int run = 0; run < 2; ++run) CHECK(fixture.run(conflict.command).exit_status == 0);
    if (!path.ends_with(".csv")) CHECK_NOTHROW(read_image(path));
  }
}

}  // namespace
}  // namespace patchcraft::tests
