#include "data/dataset/label_names.h"

#include <algorithm>
#include <array>
#include <format>
#include <stdexcept>
#include <utility>

#include "base/text.h"

namespace patchcraft {
namespace {

struct ClassWord {
  std::string_view word;
  bool generated;
  Confidence confidence;
};

constexpr ClassWord kClassWords[] = {{"real", false, Confidence::strong},
                                     {"reals", false, Confidence::strong},
                                     {"authentic", false, Confidence::strong},
                                     {"genuine", false, Confidence::strong},
                                     {"nonai", false, Confidence::strong},
                                     {"nature", false, Confidence::weak},
                                     {"natural", false, Confidence::paired_only},
                                     {"human", false, Confidence::paired_only},
                                     {"original", false, Confidence::paired_only},
                                     {"fake", true, Confidence::strong},
                                     {"fakes", true, Confidence::strong},
                                     {"generated", true, Confidence::strong},
                                     {"aigenerated", true, Confidence::strong},
                                     {"synthetic", true, Confidence::strong},
                                     {"ai", true, Confidence::weak},
                                     {"aigc", true, Confidence::paired_only},
                                     {"deepfake", true, Confidence::paired_only}};

constexpr std::pair<std::string_view, Split> kSplitWords[] = {
    {"train", Split::train},      {"training", Split::train},        {"val", Split::validation},
    {"valid", Split::validation}, {"validation", Split::validation}, {"dev", Split::validation},
    {"test", Split::test},        {"testing", Split::test},          {"eval", Split::test},
    {"evaluation", Split::test},  {"holdout", Split::test},          {"heldout", Split::test}};

// Words that do not affect the class or the split of a name.
constexpr std::string_view kStopWords[] = {
    "dataset", "set",   "data",     "images", "image", "imgs",    "img",  "split", "photos",
    "photo",   "faces", "pictures", "art",    "class", "samples", "made", "v"};

// The lower-case words of `name`, split at digits, ASCII punctuation and camelCase boundaries.
std::vector<std::string> split_words(std::string_view name) {
  const auto is_upper = [&](size_t i) {
    return i < name.size() && name[i] >= 'A' && name[i] <= 'Z';
  };
  const auto is_lower = [&](size_t i) {
    return i < name.size() && name[i] >= 'a' && name[i] <= 'z';
  };
  std::vector<std::string> words;
  bool is_in_word = false;
  for (size_t i = 0; i < name.size(); ++i) {
    const bool is_letter = is_upper(i) || is_lower(i) || (name[i] & 0x80) != 0;
    const bool is_boundary = !is_in_word || (is_upper(i) && (is_lower(i - 1) || is_lower(i + 1)));
    if (is_letter && is_boundary) words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(is_upper(i) ? name[i] - 'A' + 'a' : name[i]);
    is_in_word = is_letter;
    if (words.size() > 1 && words.back() == "out") {  // hold_out, HeldOut
      words.pop_back();
      words.back() += "out";
    }
  }
  return words;
}

}  // namespace

const char* get_split_name(Split split) {
  return std::array{"unmarked", "train", "val", "test"}[std::to_underlying(split)];
}

ParsedName parse_name(std::string_view name) {
  ParsedName parsed;
  bool is_negated = false;
  bool has_both_classes = false;
  int split_count = 0;
  for (const std::string& word : split_words(name)) {
    const auto* class_word = std::ranges::find(kClassWords, word, &ClassWord::word);
    const auto* split_word = std::ranges::find_if(kSplitWords, [&](const auto& entry) {
      return word == entry.first ||  // Or with a suffix, as in "testset".
             (word.starts_with(entry.first) &&
              std::ranges::contains(kStopWords, word.substr(entry.first.size())));
    });
    if (class_word != std::end(kClassWords)) {
      has_both_classes |=
          parsed.confidence != Confidence::none && parsed.generated != class_word->generated;
      parsed.generated = class_word->generated;
      parsed.confidence = std::max(parsed.confidence, class_word->confidence);
    } else if (split_word != std::end(kSplitWords)) {
      parsed.split = split_word->second;
      parsed.is_dev = split_word->first == "dev";
      ++split_count;
    } else if (parsed.confidence == Confidence::none &&
               (word == "non" || word == "not" || word == "no")) {
      is_negated = true;
    } else if (std::ranges::contains(kStopWords, word)) {
      parsed.has_stop_word = true;
    } else {
      parsed.qualifier += word;
    }
  }
  if (split_count > 1 || (is_negated && parsed.confidence == Confidence::none))
    parsed.split = Split::unmarked;
  if (has_both_classes || !parsed.qualifier.empty()) parsed.confidence = Confidence::none;
  if (is_negated && parsed.confidence != Confidence::none) {  // non_human may name content.
    parsed.confidence = parsed.generated ? Confidence::strong : Confidence::paired_only;
    parsed.generated = !parsed.generated;
  }
  return parsed;
}

bool is_cache_directory(std::string_view name) {
  constexpr std::string_view kNames[] = {
      "@eadir",       "@recycle", "@recently-snapshot", "#recycle",   "#snapshot",
      "$recycle.bin", "__macosx", "__pycache__",        "lost+found", "system volume information"};
  return (name.starts_with('.') && name != "." && name != "..") ||
         std::ranges::contains(kNames, to_lower_case(name));
}

std::optional<bool> parse_class_name(std::string_view name) {
  const ParsedName parsed = parse_name(name);
  return parsed.confidence == Confidence::none ? std::nullopt : std::optional(parsed.generated);
}

bool parse_label(std::string_view cell, const ClassNames& names, bool true_means_generated) {
  // A spreadsheet or NumPy may write 1 as 1.0, 1,00 or 1e+00.
  const auto parse_value = [](std::string_view text) {
    std::string value = to_lower_case(text);
    std::ranges::replace(value, ',', '.');
    const std::optional<double> number = parse_number(value);
    if (number == 1.0 || value == "true" || value == "yes") value = "1";
    if (number == 0.0 || value == "false" || value == "no") value = "0";
    return value;
  };
  const std::string value = parse_value(cell);
  if (std::ranges::contains(names.real, value, parse_value)) return false;
  if (std::ranges::contains(names.generated, value, parse_value)) return true;
  if (value == "0" || value == "1") {
    // --real 1 implies that 0 means generated.
    const std::string opposite = value == "0" ? "1" : "0";
    if (std::ranges::contains(names.real, opposite, parse_value)) return true;
    if (std::ranges::contains(names.generated, opposite, parse_value)) return false;
    return (value == "1") == true_means_generated;
  }
  if (const std::optional<bool> generated = parse_class_name(cell)) return *generated;
  throw std::runtime_error(std::format(
      "the label {:?} is none of 0, real, 1, fake and generated; assign it to a class with --real "
      "or --generated",
      cell));
}

Split parse_split(std::string_view name) {
  const ParsedName parsed = parse_name(name);
  return parsed.qualifier.empty() ? parsed.split : Split::unmarked;
}

}  // namespace patchcraft
