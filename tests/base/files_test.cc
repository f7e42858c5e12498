// Finding, reading and writing files, and escaping their names.
#include "base/files.h"

#include <sys/stat.h>

#include <filesystem>
#include <sstream>

#include "base/csv.h"
#include "base/error_message.h"
#include "base/text.h"
#include "data/dataset/image_finder.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Lines = std::vector<std::string>;

// Returns paths relative to `directory`, each with its error if it has one.
Lines find_images(const TemporaryDirectory& directory, const Lines& paths,
                  const std::string& list = "") {
  std::istringstream stream(list);
  ImageFinder finder(paths, stream);
  Lines lines;
  while (const std::optional<FoundFile> file = finder.find_next()) {
    lines.push_back(fs::path(file->path).lexically_relative(directory.path()).string() +
                    (file->error.empty() ? "" : ": " + file->error));
  }
  return lines;
}

TEST_CASE("a directory yields its images in order, and other files are skipped") {
  const TemporaryDirectory directory;
  for (const std::string name :
       {"b.JPEG", "a/deep/c.png", "._b.JPEG", ".DS_Store", "Thumbs.db", "empty"}) {
    directory.write(name, "");
  }
  directory.write("notes.txt", "some text");
  directory.write("download", "\xff\xd8\xff\xe0");
  fs::create_directory_symlink(directory.path(), directory / "a/loop");
  fs::create_directory_symlink(directory / "a/deep", directory / "link");
  fs::create_symlink("nowhere", directory / "gone.jpg");
  fs::create_symlink("self", directory / "self");
  REQUIRE(mkfifo((directory / "pipe").c_str(), 0600) == 0);
  REQUIRE(mkfifo((directory / "pipe.png").c_str(), 0600) == 0);
  CHECK(find_images(directory, {directory.path()}) ==
        Lines{"a/deep/c.png", "b.JPEG", "download", "gone.jpg: No such file or directory",
              "link/c.png", "pipe.png: not a regular file"});
}

TEST_CASE("every path argument yields a file or an error") {
  const TemporaryDirectory directory;
  directory.write("texts/notes.txt", "some text");
  CHECK(find_images(directory,
                    {directory / "texts/notes.txt", directory / "texts", directory / "absent"}) ==
        Lines{"texts/notes.txt", "texts: the directory has no images",
              "absent: No such file or directory"});
}

TEST_CASE("a list of paths may have any line endings, quotes and a byte-order mark") {
  const TemporaryDirectory directory;
  const std::string a = directory.write("a b.png", "");
  const std::string b = directory.write("\xc3\xa9.png ", "");
  const std::string c = directory.write("c.png", "");
  for (const std::string& list :
       {a + "\n" + b + "\n", a + "\r\n" + b, a + "\r" + b + "\r", a + '\0' + b + '\0',
        "\xef\xbb\xbf" + a + "\n\n \t\n" + b + "\n\n", " \"" + a + "\" \n'" + b + "'"}) {
    CHECK(find_images(directory, {"-", c}, list) == Lines{"a b.png", "\xc3\xa9.png ", "c.png"});
  }
  const auto get_error = [&](const std::string& list) {
    return get_error_message([&] { find_images(directory, {"-"}, list); });
  };
  CHECK(get_error("\xff\xfe/\0a\0"s) == Containing{"UTF-16"});
  CHECK(get_error("\x89PNG\r\n") == Containing{"not an image"});
}

TEST_CASE("a file that exceeds max_size is rejected") {
  const TemporaryDirectory directory;
  const std::string path = directory.write("file", "12345");
  CHECK(as_text(InputFile(path).read_all(5)) == "12345");
  CHECK(get_error_message([&] { InputFile(path).read_all(4); }) == Containing{"limit of 4 bytes"});
  // The limit also applies to a pipe, whose size is unknown.
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen("printf 12345", "r"), pclose);
  CHECK(InputFile("/dev/fd/" + std::to_string(fileno(pipe.get()))).read_all(5).size() == 5);
  CHECK(get_error_message([] { InputFile("/dev/zero").read_all(100'000); }) == Containing{"limit"});
}

TEST_CASE("write_file replaces a file atomically, and leaves no temporary file on failure") {
  const TemporaryDirectory directory;
  write_file(directory.write("file", "a longer text"), "new");
  CHECK(read_text_file(directory / "file") == "new");
  fs::create_directory(directory / "subdirectory");
  CHECK(get_error_message([&] { write_file(directory / "subdirectory", "x"); }) ==
        Containing{"is a directory"});
  CHECK(std::distance(fs::directory_iterator(directory.path()), {}) == 2);
  REQUIRE(mkfifo((directory / "pipe").c_str(), 0600) == 0);
  CHECK(get_error_message([&] { write_file(directory / "pipe", "x"); }) ==
        Containing{"not a regular file"});
}

TEST_CASE("property: an escaped CSV cell is parsed to the original text") {
  Random random(0);
  for (int iteration = 0; iteration < 200; ++iteration) {
    std::string text = "a";
    for (int i = 0; i < 4; ++i)
      text += pick_random(random, {"\r", "\n", "\r\n", "\"", ",", ";", " b"});
    Lines cells;
    const std::string table = "name\n" + escape_csv_cell(text);
    CsvReader csv(table, {{"name"}});
    csv.read_rows([&] { cells.emplace_back(csv.get_cell(0)); });
    CHECK(cells == Lines{text});
  }
}

TEST_CASE("the middle of a long message is elided at code point boundaries") {
  std::string text = "<";
  for (int i = 0; i < 1000; ++i) text += "\xc3\xa9";
  const std::string message = format_exception(std::runtime_error(text + ">"));
  CHECK(message.size() < 700);
  CHECK((message.starts_with('<') && message.ends_with('>')));
  CHECK(escape_for_terminal(message) == message);
}

TEST_CASE("file names are escaped for terminals and spreadsheets") {
  CHECK(escape_for_terminal("caf\xc3\xa9 \xe5\x86\x99.png") == "caf\xc3\xa9 \xe5\x86\x99.png");
  CHECK(escape_for_terminal("a\x1b[2J\n") == R"("a\u{1b}[2J\n")");
  CHECK(escape_for_terminal("a\xffz.png") == R"("a\x{ff}z.png")");
  CHECK(escape_csv_path("plain.png") == "plain.png");
  CHECK(escape_csv_path("a,\"b\"\n") == "\"a,\"\"b\"\"\n\"");
  for (const std::string formula : {"=1+1", "+1", "-1", "@SUM(A1)"}) {
    CHECK(escape_csv_path(formula) == "./" + formula);
    CHECK(escape_csv_cell(formula) == "'" + formula);
  }
}

}  // namespace
}  // namespace patchcraft::tests
