#include "patchcraft/models/verify.h"

#include <stdexcept>

#include "patchcraft/models/model.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"

namespace patchcraft::tools {
namespace {

struct VerifyOptions {
  std::string model_path;
  std::string reference_path;
  Backend backend;
  DType dtype = DType::f32;
  int thread_count = 1;
};

int run_verify(const VerifyOptions& options) {
  if (options.dtype == DType::f64 && options.backend.device != Device::cpu)
    throw std::invalid_argument("--precision f64 requires --device cpu");
  const Model model = load_model(options.model_path);
  const VerificationReport report = verify_network(
      *model.network, read_weight_file(options.reference_path), options.backend, options.dtype);
  print_result("{}", report.format());
  if (!report.get_first_difference().empty()) return kSomeFailed;
  if (options.dtype != DType::f64) print_notes({"--precision f64 on the CPU compares all outputs"});
  return kSuccess;
}

}  // namespace

Command make_verify_command() {
  Command command("verify", "Compare every layer and gradient with an export from PyTorch", R"(
  python3 tools/export_reference.py --checkpoint RPTC.pth --out reference.safetensors
  patchcraft verify --model RPTC.pth --reference reference.safetensors)");
  VerifyOptions& options = command.set_handler(run_verify);
  add_model_option(command, options.model_path, "The weights that were exported").set_required();
  command
      .add_string("--reference", options.reference_path, "FILE",
                  "Output of tools/export_reference.py")
      .set_required();
  add_threads_option(command, options.thread_count);
  add_backend_options(command, options.backend, &options.dtype);
  return command;
}

}  // namespace patchcraft::tools
