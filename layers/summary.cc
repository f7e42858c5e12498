#include "layers/summary.h"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <format>
#include <ostream>

#include "base/text.h"

namespace patchcraft {
namespace {

using Row = std::array<std::string, 5>;

// The class name without namespaces and template arguments, and the settings: "ReLU",
// "Dropout(probability=0.5)".
std::string format_type(const Module& module) {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(typeid(module).name(), nullptr, nullptr, nullptr), std::free);
  std::string name = demangled ? demangled.get() : "Module";
  name = name.substr(0, name.find('<'));
  name.erase(0, name.rfind(':') + 1);
  const std::string settings = module.format_settings();
  return settings.empty() ? name : std::format("{}({})", name, settings);
}

// The last column is aligned to the right, the others to the left. Empty columns are omitted.
std::string format_rows(const std::vector<Row>& rows) {
  std::array<size_t, std::tuple_size_v<Row>> widths = {};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      if (widths[i] > 0) text += std::format("{:<{}}  ", row[i], widths[i]);
    }
    text += std::format("{:>{}}\n", row.back(), widths.back());
  }
  return text;
}

}  // namespace

std::string format_module(const Module& module,
                          const std::function<void(const Context&)>& run_forward) {
  std::map<std::string, std::string> output_shapes;
  const auto record_shape = [&](const std::string& name, const Tensor& output) {
    // A layer that is applied to several inputs is observed as "input_label/name".
    output_shapes[name.substr(name.rfind('/') + 1)] = to_string(output.shape());
  };
  // Only the reference kernels produce the output of every layer.
  if (run_forward) run_forward({.kernels = Kernels::reference, .observer = record_shape});

  const std::vector<StateEntry> state = module.list_state();
  std::vector<Row> rows = {
      {"layer", "type", run_forward ? "output shape" : "", "parameter shapes", "parameters"}};
  for (const Module* layer : module.list_modules()) {
    std::vector<std::string> shapes;
    for (const StateEntry& entry : state) {
      if (entry.owner != layer || entry.role == TensorRole::buffer) continue;
      const bool is_frozen = entry.role == TensorRole::frozen_parameter;
      shapes.push_back(to_string(entry.tensor.shape()) + (is_frozen ? " frozen" : ""));
    }
    const bool is_container = shapes.empty() && layer->list_modules().size() > 1;
    if (is_container && layer->get_name().empty()) continue;
    rows.push_back({layer->get_name(), format_type(*layer), output_shapes[layer->get_name()],
                    join(shapes, " "), std::to_string(layer->count_parameters())});
  }
  rows.push_back({"total", "", "", "", std::to_string(module.count_parameters())});
  return format_rows(rows);
}

std::ostream& operator<<(std::ostream& stream, const Module& module) {
  return stream << format_module(module);
}

}  // namespace patchcraft
