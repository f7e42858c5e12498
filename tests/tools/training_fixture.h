// A CliFixture with a small data set to train on.
#pragma once

#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {

// Twenty images in "data"; the generated ones are smoother.
class TrainingFixture : public CliFixture {
 public:
  TrainingFixture() {
    for (int i = 0; i < 20; ++i) {
      Image image = make_random_image(40, 40, i);
      if (i % 2 == 1)
        fill_pixels(image,
                    [&](int64_t x, int64_t y, int64_t c) { return image.pixel(y, x / 4 * 4)[c]; });
      write((i % 2 == 1 ? "data/fake/" : "data/real/") + std::to_string(i) + ".png",
            encode_png(image));
    }
  }

  static std::string make_command(const std::string& arguments) {
    return "./patchcraft train --data data --patch 8 --mosaic 16 --batch 4 --validation-steps 6 "
           "--patience 1 " +
           arguments;
  }

  ProcessResult train(const std::string& arguments) const {
    return run_shell(make_command(arguments));
  }

  // Omits the timings.
  std::vector<Json> read_log(const std::string& run) const {
    std::vector<Json> records = parse_json_lines(read_text_file(*this / (run + "/log.jsonl")));
    for (Json& record : records) record.erase("images_per_second");
    return records;
  }

  bool has_same_file(const std::string& run, const std::string& other_run,
                     const std::string& name) const {
    return read_text_file(*this / (run + "/" + name)) ==
           read_text_file(*this / (other_run + "/" + name));
  }

  // Resumes the unbounded run "interrupted", and sends it `signal` after nine more log lines.
  ProcessResult interrupt_run(const std::string& arguments, const std::string& signal) const {
    const std::string lines = "$(cat interrupted/log.jsonl | wc -l)";
    return run_shell("target=$((" + lines + " + 9)); " +
                     make_command("--out interrupted --resume --steps 1000000 " + arguments) +
                     " & while kill -0 $! && [ " + lines + " -lt $target ]; do :; done; kill -" +
                     signal + " $!; wait $!");
  }
};

}  // namespace patchcraft::tests
