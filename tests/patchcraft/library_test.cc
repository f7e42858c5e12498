// The public interface, patchcraft.h.
#include <unistd.h>

#include <future>

#include "base/text.h"
#include "kernels/threads.h"
#include "patchcraft/patchcraft.h"
#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("a file, its bytes and its pixels get the same score") {
  const CliFixture test_directory;
  const Detector detector = Detector::with_model(test_directory / "model", {.views = 2});
  for (const std::string name : {"b.png", "b.jpg"}) {
    const Image image = make_random_image(100, 97, 0);
    const std::string bytes = name.ends_with("png") ? encode_png(image) : encode_jpeg(image, 90);
    const Detection from_file = detector.detect_file(test_directory.write(name, bytes));
    const Detection from_buffer = detector.detect_buffer(bytes);
    CHECK(from_buffer.logit.value() == from_file.logit);
    CHECK(from_buffer.format == from_file.format);
    CHECK(from_buffer.width == 100);
    CHECK(detector.detect(decode_image(as_bytes(bytes)).image).logit == from_file.logit);
  }
}

TEST_CASE("an invalid buffer gives an error verdict, and an invalid model or option throws") {
  const CliFixture test_directory;
  const std::string png = read_text_file(test_directory / "a.png");
  const Detector detector = Detector::with_model(test_directory / "model");
  const Detection truncated = detector.detect_buffer(png.substr(0, png.size() / 2));
  CHECK(truncated.verdict == Verdict::error);
  CHECK(truncated.reason == Containing{"cannot read this png"});
  CHECK(detector.detect_buffer("").reason == Containing{"empty"});
  CHECK(detector.detect_buffer("a.png").reason == Containing{"not an image"});
  CHECK(detector.detect(Image()).reason == Containing{"too small"});
  const Detector cropping_detector(Model({16, 32, "no-smash"}));
  for (const Image& empty : {Image(), Image(0, 40), Image(40, 0)})
    CHECK(cropping_detector.detect(empty).reason == Containing{"too small"});
  CHECK(Detector({.max_pixels = 12999}).detect_buffer(png).reason == Containing{"over the limit"});

  CHECK(get_error_message([&] { Detector::with_model(test_directory / "absent"); }) ==
        Containing{"absent"});
  CHECK(get_error_message([] { Detector({.views = 0}); }) == Containing{"1 to 256 views"});
}

TEST_CASE("threads that share a detector get the same logits as a single thread") {
  const CliFixture test_directory;
  std::vector<std::string> files;
  for (int i = 0; i < 6; ++i) files.push_back(encode_png(make_random_image(96 + i, 100, i)));
  const auto compute_logits = [&](const Detector& detector) {
    std::vector<double> logits;
    for (const std::string& file : files)
      logits.push_back(detector.detect_buffer(file).logit.value());
    return logits;
  };
  const std::vector<double> expected =
      compute_logits(Detector::with_model(test_directory / "model", {.views = 1}));
  REQUIRE(expected[0] != expected[1]);

  const Detector shared_detector = Detector::with_model(test_directory / "model", {.views = 1});
  std::vector<std::future<std::vector<double>>> futures;
  for (int i = 0; i < 4; ++i)
    futures.push_back(std::async(std::launch::async, compute_logits, std::cref(shared_detector)));
  for (auto& future : futures) CHECK(future.get() == expected);
}

TEST_CASE("a detector that has used several threads still scores in a forked child") {
  const Image image = make_random_image(100, 100, 0);
  const Detector detector(make_random_model({32, 64}));
  kernels::set_thread_count(2);
  const double logit = detector.detect(image).logit.value();
  const pid_t child_pid = fork();
  if (child_pid == 0) {
    alarm(60);  // Turns a hang into a failure.
    _exit(detector.detect(image).logit == logit ? 0 : 1);
  }
  kernels::set_thread_count(kernels::count_available_cores());
  int status = -1;
  REQUIRE(waitpid(child_pid, &status, 0) == child_pid);
  CHECK(status == 0);
}

TEST_CASE("a copy of a detector outlives the original") {
  const Image image = make_random_image(100, 100, 0);
  std::optional<Detector> original(Detector(make_random_model({32, 64})));
  const double logit = original->detect(image).logit.value();
  const Detector copy = *original;
  original.reset();
  CHECK(copy.detect(image).logit == logit);
}

TEST_CASE("score.cc matches the docs, and scores a file or standard input like detect") {
  CHECK(read_text_file("docs/library.md") == Containing{read_text_file("tools/examples/score.cc")});

  const CliFixture test_directory;
  const std::string score_command = "\"$(dirname \"$(readlink patchcraft)\")/examples/score\"";
  const Json record = test_directory.run("detect a.png --format jsonl").parse_records().at(0);
  const ProcessResult from_file = test_directory.run_shell(score_command + " a.png");
  REQUIRE(from_file.exit_status == 0);
  CHECK(std::stod(from_file.stdout_text) == doctest::Approx(record["logit"].get<double>()));
  CHECK(from_file.stdout_text == Containing{record["verdict"].get<std::string>()});
  CHECK(test_directory.run_shell(score_command + " <a.png").stdout_text == from_file.stdout_text);

  const ProcessResult failed = test_directory.run_shell(score_command + " absent.png");
  CHECK(failed.exit_status == 1);
  CHECK(failed.stdout_text == "error No such file or directory\n");
}

}  // namespace
}  // namespace patchcraft::tests
