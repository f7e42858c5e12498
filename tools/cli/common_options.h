// The options that several commands share.
#pragma once

#include <cstdint>
#include <string>

#include "data/dataset/dataset.h"
#include "engine/tensor.h"
#include "patchcraft/patchcraft.h"
#include "tools/cli/command.h"

namespace patchcraft::tools {

inline constexpr const char* kDataHelp =
    "A directory with real and fake subdirectories at any depth, or a CSV file";

Option& add_model_option(Command& command, std::string& path,
                         const char* help = "A .pth or .safetensors file (default: built-in)");
void add_force_option(Command& command, bool& force);
Option& add_views_option(Command& command, int& view_count,
                         const char* help = "Views (random samples of patches) to average");
void add_max_pixels_option(Command& command, int64_t& max_pixels);

// --seed and --max-pixels.
void add_sampling_options(Command& command, DetectorOptions& options);

// The names of class directories and of CSV columns.
void add_dataset_options(Command& command, DatasetOptions& options);
void add_column_option(Command& command, const char* name, std::string& column, const char* help);

void add_threads_option(Command& command, int& thread_count);

// --threads and --alone, for a command that divides its work among MPI ranks. Call it before
// add_backend_options, because each rank must select its GPU before the back end is checked.
void add_distributed_options(Command& command, int& thread_count);

// --device, --kernels, --precision and --instruction-set. If `dtype` is not null, --precision also
// accepts f64, which sets *dtype.
void add_backend_options(Command& command, Backend& backend, DType* dtype = nullptr);

}  // namespace patchcraft::tools
