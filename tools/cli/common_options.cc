#include "tools/cli/common_options.h"

#include <algorithm>
#include <limits>
#include <memory>

#include "engine/distributed/process_group.h"
#include "kernels/cpu_limits.h"
#include "kernels/simd/instruction_sets.h"
#include "kernels/threads.h"

namespace patchcraft::tools {
namespace {

constexpr const char* kDatasetGroup = "Data set";

struct BackendNames {
  std::string device = "cpu";
  std::string kernels = "tuned";
  std::string precision = "f32";
  std::string instruction_set = kernels::simd::get_current_instruction_set();
};

}  // namespace

Option& add_model_option(Command& command, std::string& path, const char* help) {
  return command.add_string("--model", path, "FILE", help);
}

void add_force_option(Command& command, bool& force) {
  command.add_flag("--force", force,
                   "Overwrite a model, a training run or an unrelated file, but never an input");
}

Option& add_views_option(Command& command, int& view_count, const char* help) {
  return command.add_integer("--views", view_count, 1, kMaxViews, help);
}

void add_max_pixels_option(Command& command, int64_t& max_pixels) {
  command.add_integer("--max-pixels", max_pixels, 1, 1'000'000'000'000, "Reject larger images");
}

void add_sampling_options(Command& command, DetectorOptions& options) {
  command.add_integer("--seed", options.seed, 0, std::numeric_limits<uint64_t>::max(),
                      "Random seed for the patch positions");
  add_max_pixels_option(command, options.max_pixels);
}

void add_column_option(Command& command, const char* name, std::string& column, const char* help) {
  command.add_string(name, column, "NAME", help).group = kDatasetGroup;
}

void add_dataset_options(Command& command, DatasetOptions& options) {
  const auto add_names_option = [&](const char* name, std::vector<std::string>& names,
                                    const char* help) {
    command.add_strings(name, names, "NAME", help).group = kDatasetGroup;
  };
  add_names_option("--real", options.class_names.real,
                   "Directories or label values of real images");
  add_names_option("--generated", options.class_names.generated,
                   "Directories or label values of generated images");
  add_names_option("--ignore", options.class_names.ignored, "Directories to exclude");
  add_column_option(command, "--path-column", options.path_column, "CSV column of image paths");
  add_column_option(command, "--label-column", options.label_column,
                    "CSV column of labels; it overrides directory names");
  add_column_option(command, "--split-column", options.split_column,
                    "CSV column of splits: train, val or test");
  add_column_option(command, "--set-column", options.set_column,
                    "CSV column by which results are grouped");
  add_column_option(command, "--source-column", options.source_column,
                    "CSV column of cameras and generators");
}

void add_threads_option(Command& command, int& thread_count) {
  thread_count = kernels::get_default_thread_count();
  command.add_integer("--threads", thread_count, 1, 1024,
                      "Thread count; results do not depend on it. The default follows "
                      "OMP_NUM_THREADS and the CPU quota");
  command.initializers.emplace_back(
      [&thread_count](const Command& /*parsed*/) { kernels::set_thread_count(thread_count); });
}

void add_distributed_options(Command& command, int& thread_count) {
  const auto disable_distributed = std::make_shared<bool>();
  command.add_flag("--alone", *disable_distributed,
                   "Under mpirun or srun, run independently of the other ranks");
  command.initializers.emplace_back([disable_distributed, &thread_count](const Command& parsed) {
    if (*disable_distributed) return;
    distributed::initialize_process_group();
    distributed::check_equal_on_all_ranks("arguments; pass --alone to run independent jobs",
                                          distributed::pack(parsed.arguments));
    if (distributed::get_world_size() == 1 || parsed.has_option("--threads")) return;
    thread_count =
        std::clamp(kernels::count_available_cores() / distributed::count_ranks_sharing_cores(), 1,
                   thread_count);
  });
  add_threads_option(command, thread_count);
}

void add_backend_options(Command& command, Backend& backend, DType* dtype) {
  const auto names = std::make_shared<BackendNames>();
  std::vector<std::string> precisions = {"f32", "bf16"};
  if (dtype != nullptr) precisions.emplace_back("f64");
  command.add_choice("--device", names->device, {"cpu", "cuda"}, "Compute device");
  command.add_choice("--kernels", names->kernels, {"tuned", "reference"},
                     "tuned: fused kernels; reference: unfused ops on Eigen");
  command.add_choice("--precision", names->precision, precisions, "bf16 requires --device cuda");
  command.add_choice("--instruction-set", names->instruction_set,
                     kernels::simd::get_instruction_sets(), "SIMD target of the tuned kernels");
  command.initializers.emplace_back([names, &backend, dtype](const Command& /*parsed*/) {
    backend = {names->kernels == "tuned" ? Kernels::tuned : Kernels::reference,
               names->device == "cuda" ? Device::cuda : Device::cpu,
               names->precision == "bf16" ? Precision::bf16 : Precision::f32};
    check_backend(backend);
    if (names->precision == "f64") *dtype = DType::f64;
    kernels::simd::set_instruction_set(names->instruction_set);
  });
}

}  // namespace patchcraft::tools
