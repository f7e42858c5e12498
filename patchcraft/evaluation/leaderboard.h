// Compares measured detectors with each other and with the paper's published results.
#pragma once

#include <string>
#include <vector>

#include "patchcraft/evaluation/results.h"

namespace patchcraft {

struct LeaderboardEntry {
  std::string detector;
  bool is_published;
  std::vector<double> values = {};  // One per set, then one per summary. kUndefined if absent.
};

struct Leaderboard {
  std::string distortion;
  Metric metric;
  std::vector<std::string> sets = {};
  std::vector<bool> is_set_shared = {};         // Whether every entry has a value for the set.
  std::vector<std::string> summary_names = {};  // The last is the mean over the shared sets.
  std::vector<LeaderboardEntry> entries = {};   // Measured detectors, then published ones.

  bool has_published() const { return entries.back().is_published; }
};

// Returns two leaderboards per distortion: accuracy and average precision. The published detectors
// have values for each benchmark set that has both classes.
std::vector<Leaderboard> build_leaderboards(const std::vector<ResultTable>& tables);

// A warning for each detector whose sets or image counts differ from the first detector's.
std::vector<std::string> find_count_mismatches(const std::vector<ResultTable>& tables);

}  // namespace patchcraft
