// Parses the names that denote a class, a split or a cache directory, in a path or in a CSV cell.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace patchcraft {

// `unmarked` means that no directory name or CSV cell specifies a split. The order matters: if two
// splits apply to an image, the greater one takes precedence.
enum class Split : uint8_t { unmarked, train, validation, test };

const char* get_split_name(Split split);

inline const char* get_class_name(bool generated) {
  return generated ? "generated" : "real";
}

// The values of --real, --generated and --ignore. Each is a directory name or the end of a path;
// the first two may also be values of a label column.
struct ClassNames {
  std::vector<std::string> real = {};
  std::vector<std::string> generated = {};
  std::vector<std::string> ignored = {};
};

// How reliably a name denotes a class.
enum class Confidence : uint8_t {
  none,
  // "human", which may also name image content. Needs a sibling directory of the other class.
  paired_only,
  // "nature" and "ai", as in the GenImage data set. A more reliable name in the path overrides it.
  weak,
  // "real" and "fake".
  strong,
  // A value of --real or --generated.
  user_defined,
};

// What one name denotes, regardless of its parent and siblings.
struct ParsedName {
  bool generated = false;
  Confidence confidence = Confidence::none;
  bool has_stop_word = false;  // Such as "images" or "data".
  Split split = Split::unmarked;
  std::string qualifier = {};  // The unrecognized words: "progan" in progan_val.
  bool is_dev = false;         // The split word is "dev", which is ambiguous: /dev, FLUX.1-dev.
};

ParsedName parse_name(std::string_view name);

// Whether `name` is hidden, or belongs to a cache, version control or a recycle bin.
bool is_cache_directory(std::string_view name);

// Returns true for a name such as "fake", false for one such as "Real Images", and std::nullopt for
// text that names no class.
std::optional<bool> parse_class_name(std::string_view name);

// Returns whether a cell of a label column denotes the generated class. `cell` may be a class name,
// a value of `names`, a Boolean, 0 or 1; true and 1 mean generated if `true_means_generated`.
// Throws std::runtime_error for any other text.
bool parse_label(std::string_view cell, const ClassNames& names = {},
                 bool true_means_generated = true);

// The split that a name such as "val", "Test Set" or "train2017" denotes.
Split parse_split(std::string_view name);

}  // namespace patchcraft
