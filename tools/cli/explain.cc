#include <filesystem>
#include <format>
#include <stdexcept>

#include "base/files.h"
#include "base/text.h"
#include "patchcraft/report/explanation_report.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"
#include "tools/cli/output_paths.h"
#include "tools/cli/records.h"

namespace patchcraft::tools {
namespace {

struct ExplainOptions {
  std::string image_path;
  std::string output_path;
  std::string model_path;
  int map_view_count = 64;
  DetectorOptions detector;
  int thread_count = 1;
  bool force = false;
};

int run_explain(const ExplainOptions& options) {
  const std::string extension =
      to_lower_case(std::filesystem::path(options.output_path).extension().string());
  const bool is_html = extension == ".html" || extension == ".htm";
  if (!is_html && extension != ".png" && extension != ".jpg" && extension != ".jpeg")
    throw std::invalid_argument("--out must end in .html, .png or .jpg");
  OutputPaths({options.image_path, options.model_path}, options.force)
      .add(options.output_path, is_html ? OutputKind::explanation : OutputKind::image);
  const Model model = load_model_or_default(options.model_path);

  const auto decoded = catch_file_error([&] {
    return read_image(options.image_path,
                      {.max_pixels = options.detector.max_pixels, .reads_declared_source = true});
  });
  if (!decoded)
    throw std::runtime_error(
        std::format("{}: {}", escape_for_terminal(options.image_path), decoded.error()));

  Explanation explanation = explain_image(decoded->image, model, options.detector,
                                          options.map_view_count, decoded->orientation);
  add_file_metadata(*decoded, explanation.detection);

  const ExplainedFile file{options.image_path, decoded->image, model,
                           options.detector,   explanation,    decoded->orientation};
  const auto encode_poster = [&] {
    const Image poster = render_explanation_poster(file);
    return add_software_tag(extension == ".png" ? encode_png(poster)
                                                : encode_jpeg(poster, /*quality=*/75));
  };
  write_file(options.output_path, is_html ? render_explanation_page(file) : encode_poster());
  const RecordFormatter formatter("table", model.compute_hash(), model.calibration.has_value());
  print_result("{}{}wrote {}\n", formatter.format_header(),
               formatter.format_record(options.image_path, explanation.detection),
               escape_for_terminal(options.output_path));
  return explanation.detection.verdict == Verdict::error ? kSomeFailed : kSuccess;
}

}  // namespace

Command make_explain_command() {
  Command command("explain", "Show how each patch contributes to an image's logit", R"(
  patchcraft explain photo.jpg --out why.html
  patchcraft explain photo.jpg --out why.png --map-views 256)");
  ExplainOptions& options = command.set_handler(run_explain);
  command.add_string("IMAGE", options.image_path, "FILE", "The input image").set_required();
  command
      .add_string("--out", options.output_path, "FILE", "A page (.html) or an image (.png, .jpg)")
      .set_required();
  add_model_option(command, options.model_path);
  add_views_option(command, options.detector.views);
  command.add_integer("--map-views", options.map_view_count, 1, 4096,
                      "Views for the attribution map");
  add_force_option(command, options.force);
  add_sampling_options(command, options.detector);
  add_threads_option(command, options.thread_count);
  add_backend_options(command, options.detector.backend);
  return command;
}

}  // namespace patchcraft::tools
