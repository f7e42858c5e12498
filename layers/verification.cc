// tools/reference/reference_export.py documents the keys of the reference file.
#include "layers/verification.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <limits>
#include <map>
#include <numeric>
#include <ranges>
#include <sstream>
#include <stdexcept>

#include "base/text.h"
#include "engine/optimizers/adam.h"
#include "layers/gradients.h"
#include "layers/layers.h"

namespace patchcraft {
namespace {

constexpr const char* kLayersKey = "patchcraft.layers";
constexpr const char* kOutputKey = "patchcraft.output";
constexpr const char* kTrainingOutputsKey = "patchcraft.training_outputs";
constexpr const char* kLogitName = "logit";  // Also the output's name in files without kOutputKey.
constexpr double kInfinity = std::numeric_limits<double>::infinity();

const Tensor& get_tensor(const WeightFile& reference, const std::string& name) {
  const auto entry = reference.tensors.find(name);
  if (entry == reference.tensors.end())
    throw std::runtime_error(std::format("the reference file lacks {:?}", name));
  return entry->second;
}

// The tensors whose names start with `prefix`, under their names without it.
NamedTensors select_tensors(const WeightFile& reference, const std::string& prefix) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : reference.tensors) {
    if (name.starts_with(prefix)) tensors[name.substr(prefix.size())] = tensor;
  }
  return tensors;
}

// The space-separated names under a metadata key. Empty if the key is absent.
std::vector<std::string> list_names(const WeightFile& reference, const char* key) {
  std::istringstream stream(reference.metadata.contains(key) ? reference.metadata.at(key) : "");
  return std::ranges::to<std::vector>(std::views::istream<std::string>(stream));
}

// Axes of length 1 are ignored: PyTorch needs a Flatten between a global pool and a Linear layer,
// and this engine does not.
bool have_equivalent_shapes(const Tensor& actual, const Tensor& expected) {
  const auto squeeze = std::views::filter([](int64_t length) { return length != 1; });
  return std::ranges::equal(actual.shape() | squeeze, expected.shape() | squeeze);
}

// The largest difference, divided by max(1, the largest expected magnitude) if `is_relative`.
double compute_max_error(const Tensor& actual, const Tensor& expected, bool is_relative) {
  if (!all_finite(actual) || !all_finite(expected)) return kInfinity;
  double max_difference = 0;
  double max_magnitude = 1;
  for (const auto [value, expected_value] :
       std::views::zip(to_vector(actual), to_vector(expected))) {
    max_difference = std::max(max_difference, std::abs(value - expected_value));
    max_magnitude = std::max(max_magnitude, std::abs(expected_value));
  }
  return is_relative ? max_difference / max_magnitude : max_difference;
}

Tensor compute_mean_squared_error(const Context& context, const Tensor& output,
                                  const Tensor& labels) {
  const Tensor difference = ops::subtract(context, output, labels.reshaped(output.shape()));
  return ops::mean(context, ops::mul(context, difference, difference));
}

// In bf16 the tolerances derive from the errors of PyTorch's autocast on the same tensors.
class AutocastBaseline {
 public:
  explicit AutocastBaseline(const WeightFile& reference) : reference_(reference) {}

  // Also adds the check's error to the overall comparison.
  void set_tolerance(TensorCheck& check, double min_tolerance) {
    if (!check.error) return;
    const double baseline = to_vector(get_tensor(reference_, "autocast_error/" + check.name)).at(0);
    const bool is_scalar = count_elements(check.shape) == 1;  // A scalar's error varies the most.
    check.tolerance = std::max({3 * baseline, min_tolerance, is_scalar ? 0.1 : 0});
    if (is_scalar || baseline == 0) return;
    // The lower bound keeps one very small error from hiding large ones.
    log_ratio_sum_ += std::log(std::max(*check.error / baseline, 0.1));
    ++ratio_count_;
  }

  // Compares the geometric mean of the errors, each divided by autocast's, with `tolerance`.
  TensorCheck check_mean_ratio(const std::string& phase, double tolerance) const {
    const double mean_ratio = ratio_count_ == 0 ? 0 : std::exp(log_ratio_sum_ / ratio_count_);
    return {phase + ", relative to autocast", {}, tolerance, mean_ratio};
  }

 private:
  const WeightFile& reference_;
  double log_ratio_sum_ = 0;
  int ratio_count_ = 0;
};

// Saves a module's state and disables its Dropout layers, whose masks would differ from PyTorch's.
// The destructor restores both.
class TrainingGuard {
 public:
  explicit TrainingGuard(Module& module) : module_(module), initial_state_(module.state_dict()) {
    for (auto& [key, tensor] : initial_state_) tensor = tensor.to(tensor.dtype());  // A copy.
    for (Module* layer : module.list_modules()) {
      if (auto* dropout = dynamic_cast<Dropout*>(layer))
        dropout_probabilities_[dropout] = std::exchange(dropout->probability, 0);
    }
  }
  TrainingGuard(const TrainingGuard&) = delete;
  ~TrainingGuard() {
    for (auto& [key, tensor] : module_.state_dict()) copy_values(initial_state_.at(key), tensor);
    for (const auto& [dropout, probability] : dropout_probabilities_)
      dropout->probability = probability;
  }

  const NamedTensors& get_initial_state() const { return initial_state_; }

 private:
  Module& module_;
  NamedTensors initial_state_;
  std::map<Dropout*, double> dropout_probabilities_;
};

class Verifier {
 public:
  Verifier(Module& module, const ForwardFunction& forward, const WeightFile& reference,
           const VerificationOptions& options)
      : module_(module), forward_(forward), reference_(reference), options_(options) {}

  VerificationReport verify() {
    if (verify_inference() && reference_.metadata.contains(kTrainingOutputsKey)) verify_training();
    return report_;
  }

 private:
  bool is_bf16() const { return options_.backend.precision == Precision::bf16; }

  // Returns whether the check passed.
  bool add_check(const TensorCheck& check) {
    report_.checks.push_back(check);
    return !check.failed();
  }

  // Images are stored as bytes, and class indices as i64.
  Tensor prepare_input(const Tensor& stored) const {
    const Tensor tensor = stored.to(options_.backend.device);
    if (tensor.dtype() == DType::u8) return ops::normalize_u8(tensor, options_.dtype);
    return tensor.dtype() == DType::i64 ? tensor : tensor.to(options_.dtype);
  }

  Tensor run_forward(const Context& context, const NamedTensors& stored_inputs) const {
    std::vector<Tensor> inputs;
    for (const Tensor& stored : std::views::values(stored_inputs))
      inputs.push_back(prepare_input(stored));
    if (inputs.empty()) throw std::runtime_error("the reference file lacks the inputs");
    return ops::upcast_to_f32(context, forward_(context, inputs));
  }

  // Fills in the error of the layer that `check` names.
  void compare_layer(TensorCheck& check, const Tensor& output) const {
    const Tensor& expected = get_tensor(reference_, check.name);
    if (have_equivalent_shapes(output, expected)) {
      check.error = compute_max_error(output.to(Device::cpu), expected, check.name != kLogitName);
    } else {
      check.error = kInfinity;
      check.note = "the shape here is " + to_string(output.shape());
    }
  }

  // Converts an observed name, "[LABEL/]PATH", to one whose path is relative to the module.
  std::string to_relative_name(std::string name) const {
    const std::string& prefix = module_.get_key_prefix();
    const size_t path_begin = name.rfind('/') + 1;  // 0 without a label.
    if (name.substr(path_begin).starts_with(prefix)) name.erase(path_begin, prefix.size());
    return name;
  }

  // Returns the descendant for a name in the file, "[LABEL/]PATH[#CALL]", or null.
  const Module* find_layer(const std::string& name) const {
    std::string path = name.substr(name.rfind('/') + 1);
    path = module_.get_key_prefix() + path.substr(0, path.find('#'));
    for (const Module* layer : module_.list_modules()) {
      if (layer->get_name() == path) return layer;
    }
    return nullptr;
  }

  // Fails the check of a layer that produced no output, unless there is a valid reason.
  // `previous_output` is the one before it in the file, or undefined.
  void check_unobserved_layer(TensorCheck& check, const Tensor& previous_output) const {
    const Module* layer = find_layer(check.name);
    const Tensor& expected = get_tensor(reference_, check.name);
    if (layer != nullptr && options_.backend.kernels == Kernels::tuned) {
      check.note = "fused";
    } else if (layer != nullptr && layer->list_modules().size() > 1) {
      check.note = "a container";  // FusedExecutor calls the layers of a nested Sequential itself.
    } else if (previous_output.defined() && have_equivalent_shapes(previous_output, expected) &&
               to_vector(previous_output) == to_vector(expected)) {
      check.note = "an identity in PyTorch";
    } else {
      check.error = kInfinity;
      check.note = "no layer of this name was called";
    }
  }

  bool verify_inference() {
    const bool is_tuned = options_.backend.kernels == Kernels::tuned;
    std::vector<std::string> names = list_names(reference_, kLayersKey);
    names.push_back(reference_.metadata.contains(kOutputKey) ? reference_.metadata.at(kOutputKey)
                                                             : kLogitName);
    std::map<std::string, TensorCheck> checks;
    for (const std::string& name : names) {
      const double layer_tolerance = is_tuned ? 1e-3 : 1e-4;
      checks[name] = {.name = name,
                      .shape = get_tensor(reference_, name).shape(),
                      .tolerance = name == kLogitName ? kLogitTolerance : layer_tolerance};
    }

    std::map<std::string, int> call_counts;
    Context context = Context::from_backend(options_.backend);
    context.observer = [&](const std::string& observed_name, const Tensor& output) {
      if (observed_name == module_.get_name()) return;  // Compared below, as the output.
      const std::string name = to_relative_name(observed_name);
      const int call_count = ++call_counts[name];
      const auto check =
          checks.find(call_count == 1 ? name : std::format("{}#{}", name, call_count));
      if (check != checks.end()) compare_layer(check->second, output);
    };
    try {
      compare_layer(checks.at(names.back()),
                    run_forward(context, select_tensors(reference_, "input/")));
    } catch (const std::invalid_argument&) {
      // A layer rejected its input. If an earlier layer had a wrong shape, report that instead.
      const auto is_infinite = [](const auto& entry) { return entry.second.error == kInfinity; };
      if (std::ranges::none_of(checks, is_infinite)) throw;
    }

    AutocastBaseline autocast(reference_);
    Tensor previous_output;
    for (const std::string& name : names) {
      TensorCheck& check = checks.at(name);
      if (is_bf16()) autocast.set_tolerance(check, 0.01);
      if (!check.error) check_unobserved_layer(check, previous_output);
      if (!add_check(check)) return false;
      previous_output = get_tensor(reference_, name);
    }
    return !is_bf16() || add_check(autocast.check_mean_ratio("inference", 1));
  }

  // Without trainable parameters there is no backward pass, but the buffers may still change.
  LossAndGradients run_training_pass(const std::function<Tensor(const Context&)>& compute_loss) {
    if (!module_.parameters().empty())
      return compute_loss_and_gradients(module_, options_.backend, compute_loss);
    Context context = Context::from_backend(options_.backend);
    context.training = true;
    return {compute_loss(context), {}};
  }

  // One Adam step per stored batch. The results have the same names as in the file.
  NamedTensors replay_training() {
    const auto copy_to_f64 = [](const Tensor& tensor) {
      return tensor.to(Device::cpu).to(DType::f64);
    };
    const auto compute_loss =
        options_.compute_loss ? options_.compute_loss : compute_mean_squared_error;
    const TrainingGuard guard(module_);
    NamedTensors results;
    Adam adam;
    for (int step = 1;; ++step) {
      NamedTensors batch = select_tensors(reference_, std::format("batch{}/", step));
      if (batch.erase("labels") == 0) break;
      const Tensor labels =
          prepare_input(get_tensor(reference_, std::format("batch{}/labels", step)));
      const auto [loss, gradients] = run_training_pass([&](const Context& context) {
        return compute_loss(context, run_forward(context, batch), labels);
      });
      results[std::format("loss{}", step)] = loss;
      if (step == 1) {
        for (const auto& [name, gradient] : gradients) results["gradient/" + name] = gradient;
        for (const auto& [name, tensor] : module_.state_dict())
          results["statistics/" + name] = copy_to_f64(tensor);
      }
      adam.step(module_.parameters(), gradients);
    }
    for (const auto& [name, tensor] : module_.state_dict()) {
      results["change/" + name] =
          ops::subtract({}, copy_to_f64(tensor), copy_to_f64(guard.get_initial_state().at(name)));
    }
    return results;
  }

  double get_training_tolerance(const std::string& name, double pytorch_f32_error) const {
    if (options_.dtype == DType::f64) return 1e-6;
    double min_tolerance = 1e-4;
    if (name.starts_with("change/")) min_tolerance = 0.2;
    if (name.starts_with("loss") && name != "loss1") min_tolerance = 5e-3;
    return std::max(min_tolerance, 10 * pytorch_f32_error);
  }

  // Checks a result that is rounding noise in f32 and bf16. It must be finite, and a gradient must
  // also be close to zero on the scale of the other gradients.
  void check_rounding_noise(TensorCheck& check, const Tensor& result) const {
    if (!all_finite(result)) {
      check.error = kInfinity;
      check.note = "not finite";
    } else if (check.name.starts_with("gradient/")) {
      double max_norm = 1;
      for (const auto& [name, gradient] : select_tensors(reference_, "gradient/")) {
        const std::vector<double> values = to_vector(gradient);
        max_norm = std::max(max_norm, std::sqrt(std::transform_reduce(values.begin(), values.end(),
                                                                      values.begin(), 0.0)));
      }
      check.error = compute_relative_l2_error(result, get_tensor(reference_, check.name), max_norm);
      check.tolerance = is_bf16() ? 0.1 : 1e-4;
    } else {
      check.note = "rounding noise in f32";
    }
  }

  void verify_training() {
    const NamedTensors results = replay_training();
    AutocastBaseline autocast(reference_);
    for (const std::string& name : list_names(reference_, kTrainingOutputsKey)) {
      const Tensor& expected = get_tensor(reference_, name);
      // A bias before BatchNorm has a true gradient of zero, and in f32 Adam turns its rounding
      // error into full steps. The file has no f32_error/ entry for the affected results.
      const auto f32_error = reference_.tensors.find("f32_error/" + name);
      const bool is_rounding_noise = f32_error == reference_.tensors.end();
      TensorCheck check = {
          name, expected.shape(),
          get_training_tolerance(name, is_rounding_noise ? 0 : to_vector(f32_error->second).at(0))};
      if (!results.contains(name)) {
        check.error = kInfinity;
        check.note = "frozen or absent here";
      } else if (is_rounding_noise && options_.dtype != DType::f64) {
        check_rounding_noise(check, results.at(name));
      } else {
        check.error =
            compute_relative_l2_error(results.at(name), expected, is_rounding_noise ? 1 : 1e-30);
        if (is_bf16()) autocast.set_tolerance(check, name.starts_with("change/") ? 0.7 : 0.01);
      }
      if (!add_check(check)) return;
    }
    if (is_bf16()) add_check(autocast.check_mean_ratio("training", 1.25));
  }

  Module& module_;
  const ForwardFunction& forward_;
  const WeightFile& reference_;
  const VerificationOptions& options_;
  VerificationReport report_;
};

}  // namespace

std::string VerificationReport::get_first_difference() const {
  return !checks.empty() && checks.back().failed() ? checks.back().name : "";
}

std::string VerificationReport::format() const {
  std::string text =
      std::format("{:<44}{:<20}{:>8}{:>11}\n", "output", "shape", "error", "tolerance");
  size_t compared_count = 0;
  for (const TensorCheck& check : checks) {
    text += std::format("{:<44}{:<20}", escape_for_terminal(check.name), to_string(check.shape));
    if (check.error) {
      text += std::format("{:>8.1e}{:>11.2e}  {}", *check.error, check.tolerance,
                          check.failed() ? "FAILED" : "ok");
      ++compared_count;
    } else {
      text += " not compared";
    }
    text += check.note.empty() ? "\n" : ": " + check.note + "\n";
  }
  if (const std::string name = get_first_difference(); !name.empty())
    return text + std::format("FAILED at {}\n", escape_for_terminal(name));
  return text + std::format("ok: {} of {} outputs compared\n", compared_count, checks.size());
}

VerificationReport verify_module(Module& module, const ForwardFunction& forward,
                                 const WeightFile& reference, const VerificationOptions& options) {
  if (!reference.metadata.contains(kLayersKey)) {
    throw std::runtime_error(
        "not a reference file; write one with tools/export_reference.py or export_module()");
  }
  module.convert_to(options.dtype);
  if (options.load_weights) module.load_state_dict(select_tensors(reference, "state/"));
  module.move_to(options.backend.device);
  return Verifier(module, forward, reference, options).verify();
}

VerificationReport verify_module(Layer& layer, const WeightFile& reference,
                                 const VerificationOptions& options) {
  const auto forward = [&](const Context& context, const std::vector<Tensor>& inputs) {
    return layer.forward(context, inputs.front());
  };
  return verify_module(layer, forward, reference, options);
}

double compute_relative_l2_error(const Tensor& actual, const Tensor& expected, double min_norm) {
  double squared_error = 0;
  double squared_norm = 0;
  for (const auto [value, expected_value] :
       std::views::zip(to_vector(actual), to_vector(expected.reshaped(actual.shape())))) {
    squared_error += (value - expected_value) * (value - expected_value);
    squared_norm += expected_value * expected_value;
  }
  return std::sqrt(squared_error) / std::max(std::sqrt(squared_norm), min_norm);
}

}  // namespace patchcraft
