#include "data/dataset/labels.h"

#include <algorithm>
#include <format>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "base/text.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeparators = "/\\";

fs::path make_absolute_directory(const fs::path& directory) {
  std::error_code ignored;
  return fs::absolute(directory / ".", ignored).lexically_normal();
}

// Whether a value of --real, --generated or --ignore refers to `directory`, which is relative to
// `root` and ends with a separator. The value is a path, or the last components of one.
bool matches_any(const std::vector<std::string>& values, const fs::path& root,
                 std::string_view directory) {
  return std::ranges::any_of(values, [&](std::string value) {
    std::ranges::replace(value, '\\', '/');
    const std::string path = to_lower_case((root / directory).lexically_normal().string());
    return path.ends_with(to_lower_case(make_absolute_directory(value).string())) ||
           path.ends_with("/" + to_lower_case((fs::path(value) / "").lexically_normal().string()));
  });
}

// The directories of a data set and their ancestors. A parent precedes its children.
class DirectoryTree {
 public:
  DirectoryTree(std::span<const std::string> directories, const std::string& root,
                const ClassNames& names)
      : root_(make_absolute_directory(root)), names_(names) {
    for (const std::string& directory : directories) leaves_.push_back(add_directory(directory));
    for (const size_t leaf : leaves_) nodes_[leaf].has_images = true;
    while (!nodes_[common_index_].has_images && nodes_[common_index_].child_count == 1)
      ++common_index_;

    for (size_t i = 1; i < nodes_.size(); ++i) {
      Node& node = nodes_[i];
      const Node& parent = nodes_[node.parent];
      node.labels = parent.labels;
      node.labels.is_excluded |= matches_any(names.ignored, root_, node.path) ||
                                 (parent.has_images && is_cache_directory(node.name));
      if (i > common_index_ || !is_absolute(node.path))
        node.labels.split = std::max(node.labels.split, get_split(node));
      if (i > common_index_) apply_class(node);
    }
    apply_common_class();
  }

  std::vector<DirectoryLabels> get_leaf_labels() const {
    std::vector<DirectoryLabels> labels;
    for (const size_t leaf : leaves_) {
      DirectoryLabels& entry = labels.emplace_back(nodes_[leaf].labels);
      if (entry.is_ambiguous) entry.generated.reset();
    }
    return labels;
  }

 private:
  struct Node {
    std::string_view path = {};
    std::string_view name = {};
    size_t parent = 0;
    int16_t depth = 0;
    ParsedName parsed = {};
    size_t child_count = 0;
    bool has_images = false;
    Confidence child_confidence[2] = {};  // The maximum among the children, by class.
    bool has_user_defined_class = false;  // --real or --generated names it or an ancestor.
    DirectoryLabels labels = {};

    bool has_both_classes() const { return std::ranges::min(child_confidence) != Confidence::none; }
  };

  static bool is_absolute(std::string_view path) {
    return path.find_first_of(kSeparators) == 0 || path.find(':') == 1;
  }

  ParsedName parse_directory(std::string_view path, std::string_view name) const {
    ParsedName parsed = parse_name(name);
    const bool is_real = matches_any(names_.real, root_, path);
    const bool is_generated = matches_any(names_.generated, root_, path);
    if (is_real && is_generated)
      throw std::runtime_error(
          std::format("--real and --generated both name {}", escape_for_terminal(path)));
    if (is_real || is_generated) {
      parsed.generated = is_generated;
      parsed.confidence = Confidence::user_defined;
    }
    return parsed;
  }

  // Adds the missing nodes on the path, and returns the index of the last one.
  size_t add_directory(std::string_view directory) {
    size_t index = 0;
    for (size_t start = 0; start < directory.size();) {
      const size_t end = std::min(directory.find_first_of(kSeparators, start), directory.size());
      const std::string_view path = directory.substr(0, end + 1);
      const auto [entry, is_new] = indices_.try_emplace(path, nodes_.size());
      if (is_new) {
        const std::string_view name = directory.substr(start, end - start);
        ParsedName parsed = parse_directory(path, name);
        Node& parent = nodes_[index];
        ++parent.child_count;
        Confidence& confidence = parent.child_confidence[parsed.generated ? 1 : 0];
        confidence = std::max(confidence, parsed.confidence);
        if (parsed.split != Split::unmarked)
          child_splits_.emplace(index, parsed.qualifier, parsed.split);
        nodes_.push_back(
            {path, name, index, static_cast<int16_t>(parent.depth + 1), std::move(parsed)});
      }
      index = entry->second;
      start = end + 1;
    }
    return index;
  }

  // A name with a qualifier denotes a split only if a sibling confirms it: progan_val does with the
  // sibling train or progan_train, but test_tube with the sibling bullet_train does not.
  Split get_split(const Node& node) const {
    const ParsedName& parsed = node.parsed;
    if (parsed.split == Split::unmarked || (parsed.qualifier.empty() && !parsed.is_dev))
      return parsed.split;
    for (const Split other : {Split::train, Split::validation, Split::test}) {
      if (other != parsed.split &&
          (child_splits_.contains({node.parent, parsed.qualifier, other}) ||
           (!parsed.is_dev && child_splits_.contains({node.parent, "", other}))))
        return parsed.split;
    }
    return parsed.qualifier.empty() && node.has_both_classes() ? parsed.split : Split::unmarked;
  }

  // Combines the name of `node` with the labels that it has inherited from its parent.
  void apply_class(Node& node) {
    DirectoryLabels& labels = node.labels;
    const bool generated = node.parsed.generated;
    const Confidence confidence = node.parsed.confidence;
    const Node& parent = nodes_[node.parent];
    // Paired: a sibling has the other class. Decisive: the name is certain to denote a class.
    const bool is_paired = parent.child_confidence[generated ? 0 : 1] != Confidence::none;
    node.has_user_defined_class =
        parent.has_user_defined_class || confidence == Confidence::user_defined;
    if (confidence == Confidence::none || (confidence == Confidence::paired_only && !is_paired)) {
      // If --real and --generated each name a sibling, the user has excluded this directory.
      const auto [min_confidence, max_confidence] = std::ranges::minmax(parent.child_confidence);
      if (max_confidence >= Confidence::weak)
        labels.may_be_class = min_confidence != Confidence::user_defined;
      if (node.has_both_classes()) labels.may_be_class = false;
      return;
    }
    if (confidence != Confidence::user_defined && parent.has_user_defined_class) return;
    const bool is_decisive = is_paired || confidence >= Confidence::strong;
    if (labels.is_decisive && !is_decisive) return;  // In fake/nature/, nature is content.
    // Otherwise, a class that differs from the inherited one is ambiguous, as in fake/real/.
    const bool overrides = confidence == Confidence::user_defined ||
                           (is_paired && confidence == Confidence::strong) ||
                           (is_decisive && !labels.is_decisive);
    labels.is_ambiguous =
        !overrides && (labels.is_ambiguous || labels.generated.value_or(generated) != generated);
    if (overrides || !labels.generated) labels.class_depth = parent.depth;
    labels.generated = generated;
    labels.is_decisive = is_decisive;
    has_decisive_name_ |= is_decisive;
  }

  // The directories above all images do not distinguish classes, and may be named for the data set
  // or the user (ai_images/, /home/ai/). They apply only if nothing below them is decisive.
  void apply_common_class() {
    const Node& common = nodes_[common_index_];
    const fs::path common_path =
        is_absolute(common.path) ? fs::path(common.path) : (root_ / common.path).lexically_normal();
    DirectoryLabels best;
    Confidence best_confidence = Confidence::none;
    int depth = common.depth;
    std::optional<int> best_depth;
    bool is_contradicted = false;  // The parent of `best` names the other class, as in ai/nature/.
    for (fs::path path = common_path.parent_path(); path.has_filename();
         path = path.parent_path()) {
      const ParsedName parsed = parse_directory((path / "").string(), path.filename().string());
      const bool is_image_directory = depth-- == common.depth && nodes_.size() == common_index_ + 1;
      const bool is_below_root = depth >= 0 && !is_absolute(common.path);
      // The name of a distant ancestor needs more confidence than that of the images' directory.
      const bool is_reliable =
          is_image_directory ||
          (!parsed.has_stop_word && (is_below_root || parsed.confidence == Confidence::strong));
      const bool applies =
          parsed.confidence == Confidence::user_defined ||
          (!has_decisive_name_ && parsed.confidence >= Confidence::weak && is_reliable);
      is_contradicted |= best_depth == depth + 1 && parsed.confidence >= Confidence::weak &&
                         parsed.generated != best.generated;
      if (!applies || parsed.confidence <= best_confidence) continue;
      best_depth = depth;
      best_confidence = parsed.confidence;
      best = {.generated = parsed.generated,
              .class_depth = static_cast<int16_t>(std::max(depth, 0))};
    }
    if (!best.generated) return;
    for (const size_t leaf : leaves_) {
      DirectoryLabels& labels = nodes_[leaf].labels;
      if (labels.is_decisive) continue;
      labels.is_ambiguous =
          best_confidence < Confidence::strong &&
          (is_contradicted || (labels.generated && labels.generated != best.generated));
      labels.generated = best.generated;
      labels.class_depth = best.class_depth;
      labels.is_inherited = best_confidence != Confidence::user_defined;
    }
  }

  fs::path root_;
  const ClassNames& names_;
  std::vector<Node> nodes_ = std::vector<Node>(1);
  std::unordered_map<std::string_view, size_t> indices_;           // By path.
  std::set<std::tuple<size_t, std::string, Split>> child_splits_;  // (parent, qualifier, split)
  std::vector<size_t> leaves_;  // The node of each input directory.
  size_t common_index_ = 0;     // The deepest node that contains all images.
  bool has_decisive_name_ = false;
};

}  // namespace

std::vector<DirectoryLabels> label_directories(std::span<const std::string> directories,
                                               const std::string& root, const ClassNames& names) {
  return DirectoryTree(directories, root, names).get_leaf_labels();
}

std::string_view get_directory(std::string_view path) {
  const auto is_separator = [](char c) { return c == '/' || c == '\\'; };
  return {path.begin(), std::find_if(path.rbegin(), path.rend(), is_separator).base()};
}

fs::path find_sibling_directory(const fs::path& directory,
                                const std::function<bool(const std::string& name)>& matches) {
  std::set<fs::path> siblings;
  std::error_code error;
  for (fs::directory_iterator entry(directory.parent_path(), error), end; entry != end;
       entry.increment(error)) {
    if (matches(entry->path().filename()) && entry->is_directory(error)) siblings.insert(*entry);
  }
  return siblings.empty() ? fs::path() : *siblings.begin();
}

Split find_enclosing_split(const std::string& directory) {
  std::error_code ignored;
  const fs::path start = fs::canonical(directory, ignored);
  for (fs::path path = start; path.has_filename(); path = path.parent_path()) {
    const ParsedName parsed = parse_name(path.filename().string());
    if (parsed.split <= Split::train) continue;
    if (path == start && parsed.qualifier.empty() && !parsed.is_dev) return parsed.split;
    const auto is_training_split = [&](const std::string& name) {
      const ParsedName sibling = parse_name(name);
      return sibling.split == Split::train && sibling.qualifier == parsed.qualifier;
    };
    if (!find_sibling_directory(path, is_training_split).empty()) return parsed.split;
  }
  return Split::unmarked;
}

}  // namespace patchcraft
