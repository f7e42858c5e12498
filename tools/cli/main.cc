#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <new>
#include <thread>

#include "engine/distributed/process_group.h"
#include "kernels/cpu_limits.h"
#include "patchcraft/models/model.h"
#include "tools/cli/command_line.h"

#include "tools/cli/output.h"

namespace patchcraft::tools {

// Declares `factory`, which is defined in the command's source file, and appends its result.
#define ADD_COMMAND(factory) \
  extern Command factory();  \
  commands.push_back(factory())

// In the order of the help text.
static std::vector<Command> make_commands() {
  std::vector<Command> commands;
  ADD_COMMAND(make_detect_command);
  ADD_COMMAND(make_explain_command);
  ADD_COMMAND(make_train_command);
  ADD_COMMAND(make_eval_command);
  ADD_COMMAND(make_refit_command);
  ADD_COMMAND(make_calibrate_command);
  ADD_COMMAND(make_audit_command);
  ADD_COMMAND(make_smash_command);
  ADD_COMMAND(make_convert_command);
  ADD_COMMAND(make_info_command);
  ADD_COMMAND(make_verify_command);
  ADD_COMMAND(make_bench_command);
  return commands;
}

namespace {

// Prints `message` and aborts all MPI ranks, since the others may be blocked waiting for this one.
void report_failure(const char* message) {
  if (distributed::is_root_rank()) {
    std::fprintf(stderr, "patchcraft: %s\n", message);
  } else {
    // Most errors occur on every rank. The delay lets rank 0 report once and abort the others.
    std::this_thread::sleep_for(std::chrono::seconds(3));
    std::fprintf(stderr, "patchcraft: rank %d: %s\n", distributed::get_rank(), message);
  }
  if (distributed::get_world_size() > 1) distributed::transport::abort(kFatal);
}

// Linux discards signals that PID 1 has no handler for, and in a container this program may be
// PID 1.
void install_pid1_signal_handlers() {
  if (getpid() != 1) return;
  for (const int signal_number : {SIGINT, SIGTERM})
    std::signal(signal_number, [](int received) { _exit(128 + received); });
}

}  // namespace
}  // namespace patchcraft::tools

int main(int argc, char** argv) {
  namespace tools = patchcraft::tools;
  patchcraft::kernels::disable_thread_binding();
  std::signal(SIGXFSZ, SIG_IGN);  // Exceeding the file size limit is then a write error.
  tools::install_pid1_signal_handlers();
  patchcraft::set_model_note_handler([](const std::string& note) {
    if (patchcraft::distributed::is_root_rank()) tools::print_notes({note});
  });
  try {
    std::vector<tools::Command> commands = tools::make_commands();
    const int exit_status =
        tools::run_command_line(commands, {argv + std::min(argc, 1), argv + argc});
    patchcraft::distributed::finalize_process_group();
    return exit_status;
  } catch (const std::bad_alloc&) {
    tools::report_failure("out of memory");
  } catch (const std::exception& error) {
    tools::report_failure(error.what());
  }
  return tools::kFatal;
}
