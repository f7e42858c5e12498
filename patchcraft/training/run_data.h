// Splits and records the data of a new run, and compares a resumed run's data with that record.
#pragma once

#include "data/dataset/splits.h"
#include "patchcraft/training/checkpoint.h"
#include "patchcraft/training/trainer.h"

namespace patchcraft {

// Both functions are collective: all MPI ranks must call them together.

// Writes the split file into `job.output_directory`, and its name into the model's provenance.
TrainingData prepare_new_data(const TrainingJob& job, const TrainingListener& listener,
                              Checkpoint& state);

// Returns the run's images in their original order, even if files were renamed. Throws, naming the
// files, if one is missing, changed or new. A file that could not be read may be missing.
TrainingData prepare_resumed_data(const TrainingJob& job, const TrainingListener& listener,
                                  const Checkpoint& state);

}  // namespace patchcraft
