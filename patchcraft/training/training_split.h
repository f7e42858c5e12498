// Splits a data set so that no image, under any name, is in both the training and validation sets.
#pragma once

#include "data/dataset/split_record.h"
#include "data/dataset/splits.h"
#include "patchcraft/training/image_scanner.h"

namespace patchcraft {

// Calls find_marked_splits() and, if there is no validation split, holds out part of the training
// images. A copy of a held-out image is not trained on. `history` has the splits of the initial
// model, whose training images are excluded from validation. Throws unless both sets have a
// readable image of each class.
TrainingData split_for_training(const SplitRequest& request, const ImageScanner& scanner = {},
                                const SplitHistory& history = {});

// Returns the split file for `data`, whose samples must have their digests.
SplitFile record_split(const TrainingData& data);

// Appends the notes that describe the final split.
void describe_split(TrainingData& data, const SplitRequest& request);

}  // namespace patchcraft
