#include <format>

#include "base/text.h"
#include "data/image/decode.h"
#include "engine/device.h"
#include "engine/distributed/transport.h"
#include "kernels/simd/instruction_sets.h"
#include "kernels/threads.h"
#include "layers/summary.h"
#include "patchcraft/models/model.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

namespace patchcraft::tools {
namespace {

struct InfoOptions {
  std::string model_path;
};

template <typename Value>
void print_field(std::string_view name, const Value& value) {
  print_result("{:<18}{}\n", name, value);
}

std::string describe_devices() {
  try {
    return std::format("cpu, cuda ({})", get_device_runtime(Device::cuda).get_name());
  } catch (const kernels::DeviceError& error) {
    return std::format("cpu ({})", error.what());
  }
}

void print_build_info() {
  print_field("version", PATCHCRAFT_VERSION);
  print_field("devices", describe_devices());
  print_field("cores", kernels::count_available_cores());
  const std::string mpi_library = distributed::transport::get_library_version();
  print_field("MPI", mpi_library.empty() ? "none" : mpi_library);
  print_field("instruction sets", join(kernels::simd::get_instruction_sets(), " "));
  print_field("image formats", join(list_readable_formats(), " "));
  print_field("default model", load_built_in_model().compute_hash());
}

void print_model_info(const Model& model) {
  print_field("model", model.compute_hash());
  print_field("parameters", model.network->count_parameters());
  print_field("topology", model.config().architecture);
  print_field("patch", model.config().patch_size);
  print_field("mosaic", model.config().mosaic_size);
  print_field("ablation", model.config().ablation);
  const std::optional<Calibration>& calibration = model.calibration;
  print_field("calibration",
              calibration ? std::format("sigmoid({} * logit {:+}); inconclusive from {} to {}",
                                        calibration->scale, calibration->offset,
                                        calibration->lower_threshold, calibration->upper_threshold)
                          : "none");
  print_field("greyscale", model.is_validated_on_greyscale ? "validated" : "not validated");
  print_field("provenance",
              model.provenance.empty() ? "not recorded" : escape_for_terminal(model.provenance));

  // The output shapes are those of one tile of zeros.
  const ViewLayout& layout = model.network->get_view_layout();
  const std::vector<Tensor> inputs(layout.inputs.size(),
                                   Tensor::full({1, layout.tile_size, layout.tile_size, 3}, 0));
  const auto run_forward = [&](const Context& context) { model.network->forward(context, inputs); };
  print_result("\n{}", format_module(*model.network, run_forward));
}

int run_info(const InfoOptions& options) {
  if (options.model_path.empty()) {
    print_build_info();
  } else {
    print_model_info(load_model(options.model_path));
  }
  return kSuccess;
}

}  // namespace

Command make_info_command() {
  Command command("info", "Describe this build, or a model", R"(
  patchcraft info
  patchcraft info RPTC.pth)");
  InfoOptions& options = command.set_handler(run_info);
  command.add_string("FILE", options.model_path, "FILE",
                     "A .pth or .safetensors file, or built-in");
  return command;
}

}  // namespace patchcraft::tools
