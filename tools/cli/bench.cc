#include <algorithm>
#include <format>
#include <functional>
#include <optional>
#include <vector>

#include "base/parallel_map.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "engine/optimizers/adam.h"
#include "kernels/simd/instruction_sets.h"
#include "kernels/threads.h"
#include "layers/gradients.h"
#include "patchcraft/detection/detector.h"
#include "patchcraft/training/examples.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"

namespace patchcraft::tools {
namespace {

struct BenchOptions {
  std::vector<std::string> image_paths;
  std::string model_path;
  double seconds = 2;
  DetectorOptions detector;
  int thread_count = 1;
};

// Returns a view (the network inputs for one image) of `input_size` x `input_size` random pixels
// per input. Timings do not depend on the pixel values.
View make_noise_view(const Architecture& network, int64_t input_size) {
  View view;
  Random random(0);
  while (view.inputs.size() < network.get_view_layout().inputs.size()) {
    for (uint8_t& byte : view.inputs.emplace_back(input_size, input_size).bytes())
      byte = random.sample_uniform_int(256);
  }
  return view;
}

// Calls `body` once to warm up and then for about `seconds`. Returns the duration of each call.
std::vector<double> measure_durations(double seconds, const std::function<void()>& body) {
  body();
  std::vector<double> durations;
  for (const Stopwatch total; durations.empty() || total.get_elapsed_seconds() < seconds;) {
    const Stopwatch stopwatch;
    body();
    durations.push_back(stopwatch.get_elapsed_seconds());
  }
  return durations;
}

void print_median(std::string_view label, std::vector<double> durations) {
  std::ranges::sort(durations);
  print_result("  {:<34}{:>9.3f} ms\n", label, 1000 * durations[durations.size() / 2]);
}

// A stage is the work between two calls of the forward hook, Context::observer.
void print_latency(const Architecture& network, const View& view, const BenchOptions& options) {
  std::vector<std::pair<std::string, std::vector<double>>> stages;
  const std::vector<double> durations = measure_durations(options.seconds, [&] {
    size_t index = 0;
    Stopwatch stopwatch;
    Context context = Context::from_backend(options.detector.backend);
    context.observer = [&](const std::string& name, const Tensor& /*output*/) {
      if (index == stages.size()) stages.push_back({name, {}});
      stages[index++].second.push_back(std::exchange(stopwatch, {}).get_elapsed_seconds());
    };
    network.compute_logit(context, view);
  });
  print_result("Latency: one view on all threads\n");
  for (const auto& [name, stage_durations] : stages) print_median("up to " + name, stage_durations);
  print_median("network", durations);
}

void print_throughput(const Architecture& network, const View& view, const BenchOptions& options) {
  int64_t view_count = 0;
  const Stopwatch stopwatch;
  const auto get_next_view_number = [&]() -> std::optional<int64_t> {
    if (view_count > 0 && stopwatch.get_elapsed_seconds() >= options.seconds) return std::nullopt;
    return ++view_count;
  };
  const auto score_view = [&](int64_t /*view_number*/) {
    const kernels::ActiveTaskGuard active_task;
    return network.compute_logit(Context::from_backend(options.detector.backend), view);
  };
  parallel_map(options.thread_count, get_next_view_number, score_view, [](double /*logit*/) {});
  print_result("Throughput: one view per thread\n  {:<34}{:>9.1f} views per second\n", "network",
               static_cast<double>(view_count) / stopwatch.get_elapsed_seconds());
}

void bench_cpu(const Architecture& network, const BenchOptions& options) {
  print_result("{} kernels, {} threads, median times\n",
               options.detector.backend.kernels == Kernels::tuned
                   ? kernels::simd::get_current_instruction_set()
                   : "reference",
               options.thread_count);
  const View view = make_noise_view(network, network.config().mosaic_size);
  print_latency(network, view, options);
  print_throughput(network, view, options);
}

struct GpuCost {
  double seconds;
  double bytes;  // Read and written in device memory.
};

// The mean cost of one call. GPU calls are asynchronous, so the whole loop is timed.
GpuCost measure_gpu_cost(const BenchOptions& options, const std::function<void()>& body) {
  const kernels::DeviceRuntime& runtime = get_device_runtime(options.detector.backend.device);
  for (int warmup = 0; warmup < (options.seconds > 0 ? 3 : 0); ++warmup) body();
  runtime.synchronize();
  const int64_t initial_traffic = runtime.get_memory_traffic();
  const Stopwatch stopwatch;
  int64_t call_count = 0;
  for (; call_count == 0 || stopwatch.get_elapsed_seconds() < options.seconds; ++call_count) body();
  runtime.synchronize();
  return {stopwatch.get_elapsed_seconds() / call_count,
          static_cast<double>(runtime.get_memory_traffic() - initial_traffic) / call_count};
}

// tools/benchmarks/compare_gpu.py parses these lines.
void bench_gpu(Architecture& network, const BenchOptions& options) {
  const Backend& backend = options.detector.backend;
  network.move_to(backend.device);
  print_result("{}, {}, mean times\n", get_device_runtime(backend.device).get_name(),
               backend.precision == Precision::bf16 ? "bf16" : "f32");
  const Tensor source =
      Tensor::full({options.seconds > 0 ? 64 << 20 : 1}, 0, DType::f32, backend.device);
  const double bandwidth =
      8.0 * source.size() / measure_gpu_cost(options, [&] { source.to(DType::f32); }).seconds;
  print_result("  {:<34}{:>9.0f} GB per second, read and written\n", "copy", bandwidth / 1e9);

  const View view = make_noise_view(network, network.get_view_layout().tile_size);
  const auto bench_step = [&](const char* name, int64_t batch_size, const auto& run_step) {
    const Batch host_batch{network.make_input_batch(std::vector(batch_size, &view)),
                           Tensor::full({batch_size}, 0.5)};
    const Batch device_batch = host_batch.to(backend.device);
    for (const Batch* batch : {&device_batch, &host_batch}) {
      const GpuCost cost = measure_gpu_cost(options, [&] { run_step(batch->to(backend.device)); });
      const std::string traffic =
          std::format(", {:.0f} MB, {:.0f} % of the copy bandwidth", cost.bytes / 1e6,
                      100 * cost.bytes / cost.seconds / bandwidth);
      print_result("  {:<34}{:>9.3f} ms{}\n",
                   std::format("{}, batch {}{}", name, batch_size,
                               batch == &host_batch ? ", with upload" : ""),
                   1000 * cost.seconds, cost.bytes == 0 ? "" : traffic);
    }
  };
  bench_step("inference", 64, [&](const Batch& batch) {
    network.forward(Context::from_backend(backend), normalize_inputs(batch.inputs));
  });
  Adam adam;
  bench_step("training", 32, [&](const Batch& batch) {
    const LossAndGradients result = compute_loss_and_gradients(
        network, backend,
        [&](const Context& context) { return compute_loss(context, network, batch); });
    adam.step(network.parameters(), result.gradients);
  });
}

void bench_image(const std::string& path, const Model& model, const BenchOptions& options) {
  const DetectorOptions& detector = options.detector;
  print_result("{}\n", escape_for_terminal(path));
  const auto decode = [&] { return read_image(path, {detector.max_pixels}); };
  print_median("read and decode", measure_durations(options.seconds, decode));
  const DecodedImage decoded = decode();
  const auto sample_views = [&] {
    preprocess_image(decoded.image, Policy::detection, model, {detector.views, detector.seed},
                     decoded.orientation);
  };
  print_median(std::format("sample {} views", detector.views),
               measure_durations(options.seconds, sample_views));
}

int run_bench(const BenchOptions& options) {
  const Model model = options.model_path.empty() ? Model() : load_model(options.model_path);
  if (options.model_path.empty()) {
    Random random(options.detector.seed);
    model.network->initialize(random);
  }
  options.detector.backend.device == Device::cpu ? bench_cpu(*model.network, options)
                                                 : bench_gpu(*model.network, options);
  for (const std::string& path : options.image_paths) bench_image(path, model, options);
  return kSuccess;
}

}  // namespace

Command make_bench_command() {
  Command command("bench", "Time the network, and the preprocessing of given images", R"(
  patchcraft bench
  patchcraft bench photo.jpg --threads 1 --instruction-set avx2)");
  BenchOptions& options = command.set_handler(run_bench);
  command.add_strings("IMAGE", options.image_paths, "FILE",
                      "Also time the decoding and view sampling of these images");
  add_model_option(command, options.model_path,
                   "A model file (default: the paper's network with random weights)");
  command.add_real("--seconds", options.seconds, 0, 3600, "Duration of each measurement");
  add_sampling_options(command, options.detector);
  add_threads_option(command, options.thread_count);
  add_backend_options(command, options.detector.backend);
  return command;
}

}  // namespace patchcraft::tools
