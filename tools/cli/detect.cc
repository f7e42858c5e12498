#include <algorithm>
#include <atomic>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include "base/files.h"
#include "data/dataset/image_finder.h"
#include "engine/distributed/sharded_map.h"
#include "patchcraft/report/gallery.h"
#include "patchcraft/report/images.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"
#include "tools/cli/output_paths.h"
#include "tools/cli/progress.h"
#include "tools/cli/records.h"

namespace patchcraft {

// tie_fields lists the members that are serialized when a struct is sent between MPI ranks.
static auto tie_fields(FoundFile& file) {
  auto& [path, error] = file;
  return std::tie(path, error);
}

static auto tie_fields(Detection& detection) {
  auto& [verdict, reason, logit, spread, probability, width, height, format, reason_code,
         orientation, region, view_count, declared_source] = detection;
  return std::tie(verdict, reason, logit, spread, probability, width, height, format, reason_code,
                  orientation, region, view_count, declared_source);
}

static auto tie_fields(GalleryEntry& entry) {
  auto& [path, detection, thumbnail] = entry;
  return std::tie(path, detection, thumbnail);
}

}  // namespace patchcraft

namespace patchcraft::tools {
namespace {

struct DetectOptions {
  std::vector<std::string> paths;
  std::string model_path;
  std::string format = "table";
  std::string policy = "detection";
  std::string report_path;
  bool is_nul_separated = false;
  DetectorOptions detector;
  int thread_count = 1;
  bool force = false;
};

// Counts the files in a background thread, so that the first record does not wait for the total.
std::jthread start_counting_files(const std::vector<std::string>& paths,
                                  std::atomic<int64_t>& total_count) {
  return std::jthread([&](const std::stop_token& stop_token) {
    ImageFinder finder(paths, std::cin);
    int64_t file_count = 0;
    while (!stop_token.stop_requested() && finder.find_next()) ++file_count;
    total_count = file_count;
  });
}

int run_detect(const DetectOptions& options) {
  const bool has_gallery = !options.report_path.empty();
  std::vector<std::string> input_paths = options.paths;
  std::ranges::replace(input_paths, std::string("-"), std::string("/dev/stdin"));
  input_paths.push_back(options.model_path);
  OutputPaths outputs(std::move(input_paths), options.force);
  if (distributed::is_root_rank()) outputs.add(options.report_path, OutputKind::gallery);
  Model model = load_model_or_default(options.model_path);
  const std::string model_hash = model.compute_hash();
  distributed::check_equal_on_all_ranks("model", model_hash);
  const RecordFormatter formatter(options.format, model_hash, model.calibration.has_value());
  DetectorOptions detector_options = options.detector;
  detector_options.policy = options.policy == "benchmark" ? Policy::benchmark : Policy::detection;
  const Detector detector(std::move(model), detector_options);

  ImageFinder finder(options.paths, std::cin, options.is_nul_separated);
  ImageProgress progress;
  std::atomic<int64_t> total_count = 0;
  std::jthread counting_thread;
  if (distributed::is_root_rank() && progress.is_enabled() &&
      !std::ranges::contains(options.paths, "-"))
    counting_thread = start_counting_files(options.paths, total_count);

  ExitStatus status = kSuccess;
  std::vector<GalleryEntry> gallery;

  const auto find_next_file = [&] {
    std::optional<FoundFile> file = finder.find_next();
    if (file) outputs.check_input(file->path);
    return file;
  };
  const auto score_file = [&](const FoundFile& file) {
    GalleryEntry entry{file.path, {.reason = file.error, .reason_code = ReasonCode::unreadable}};
    const auto store_thumbnail = [&](const Image& image) {
      if (has_gallery) entry.thumbnail = report::make_thumbnail(image, file.path);
    };
    if (file.error.empty()) entry.detection = detector.detect_file(file.path, store_thumbnail);
    return entry;
  };
  const auto print_record = [&](const GalleryEntry& entry) {
    if (entry.detection.verdict == Verdict::error) status = kSomeFailed;
    progress.hide();
    print_result("{}", formatter.format_record(entry.path, entry.detection));
    progress.advance(total_count);
    if (has_gallery) gallery.push_back(entry);
  };
  if (distributed::is_root_rank()) print_result("{}", formatter.format_header());
  distributed::sharded_map(options.thread_count, find_next_file, score_file, print_record);
  if (!distributed::is_root_rank()) return kSuccess;
  if (std::ferror(stdin) != 0) throw std::runtime_error("cannot read the paths on standard input");
  if (has_gallery)
    write_file(options.report_path,
               render_gallery_page(std::move(gallery), model_hash, options.detector));
  return status;
}

}  // namespace

Command make_detect_command() {
  Command command("detect", "Classify images as generated or real", R"(
  patchcraft detect photo.jpg images/
  patchcraft detect images/ --views 16 --format jsonl
  find . -name '*.png' | patchcraft detect - --format csv)");
  DetectOptions& options = command.set_handler(run_detect);
  command
      .add_strings("PATH", options.paths, "PATH",
                   "Images, directories, or - for paths on standard input")
      .set_required();
  add_model_option(command, options.model_path);
  add_views_option(command, options.detector.views);
  command.add_choice("--format", options.format, {"table", "csv", "jsonl"}, "Output format");
  command.add_choice("--policy", options.policy, {"detection", "benchmark"},
                     "Preprocessing; benchmark is the paper's protocol, as in eval");
  command.add_string("--report", options.report_path, "FILE",
                     "Also write an HTML gallery, sorted by logit");
  command.add_flag("-0,--null", options.is_nul_separated,
                   "Paths on standard input are separated by NUL only");
  add_force_option(command, options.force);
  add_sampling_options(command, options.detector);
  add_distributed_options(command, options.thread_count);
  add_backend_options(command, options.detector.backend);
  return command;
}

}  // namespace patchcraft::tools
