// Module owns named tensors and child modules. Everything that is registered in it is initialized,
// trained, saved, loaded, converted and moved with it, at any depth:
//
//     struct Perceptron : Layer {
//       Linear& hidden = register_module("hidden", Linear(8, 32));
//       ReLU& relu = register_module("relu", ReLU());
//       Linear& head = register_module("head", Linear(32, 1));
//
//       Tensor forward(const Context& context, Tensor input) const override {
//         return head(context, relu(context, hidden(context, input)));
//       }
//     };
#pragma once

#include <concepts>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/random.h"
#include "engine/device.h"
#include "engine/tensor.h"

namespace patchcraft {

class Module;

enum class TensorRole {
  parameter,         // Updated by the optimizer.
  frozen_parameter,  // Gets no gradient; see Module::set_frozen().
  buffer,            // Saved with the parameters, but constant or updated by the forward pass.
};

struct StateEntry {
  std::string name;  // The key in the state dict.
  Tensor tensor;
  TensorRole role;
  const Module* owner;
};

enum class LoadMode { strict, non_strict };

struct LoadResult {
  std::vector<std::string> missing_keys;     // In the module, but not in the loaded tensors.
  std::vector<std::string> unexpected_keys;  // In the loaded tensors, but not in the module.
};

// Overwrites the storage of `destination`, which keeps its dtype and device, so that all its
// handles see the new values. Throws std::invalid_argument if the shapes differ.
void copy_values(const Tensor& source, Tensor& destination);

class Module {
 public:
  Module() = default;
  Module(Module&&) = default;
  // Assignment would overwrite the name that register_module() has set.
  Module& operator=(Module&&) = delete;
  virtual ~Module() = default;

  // The path from the outermost module, such as "block1.conv". Empty for an unnamed module.
  const std::string& get_name() const { return name_; }

  // The common prefix of its descendants' names, such as "block1.". Empty for the outermost module.
  const std::string& get_key_prefix() const { return key_prefix_; }

  // The constructor's arguments, such as "stride=2", for format_module().
  virtual std::string format_settings() const { return ""; }

  // This module and all its descendants, depth first in registration order.
  std::vector<Module*> list_modules();
  std::vector<const Module*> list_modules() const;

  // These three return handles that share their storage with the module. Initializing, loading and
  // training write into that storage, so a snapshot needs a copy of each tensor.
  std::vector<StateEntry> list_state() const;  // In the order of list_modules().
  NamedTensors state_dict() const;
  NamedTensors parameters() const;  // Without the frozen ones.

  int64_t count_parameters() const;  // Elements, including frozen ones.

  // Samples the initial weights of the children in registration order, then of this module. Until
  // then the weights of Conv2d and Linear are zero.
  void initialize(Random& random);

  // Copies the values. Throws std::runtime_error and changes nothing if a tensor has another shape
  // or is not finite, or in strict mode if a key is missing or unexpected. Integer buffers may
  // always be missing, because older PyTorch checkpoints lack num_batches_tracked.
  LoadResult load_state_dict(const NamedTensors& tensors, LoadMode mode = LoadMode::strict);

  // Copies the values of a module with the same keys and shapes, even if they are not finite.
  void copy_state_from(const Module& source);

  // Freezes or unfreezes the parameter `name`, or all parameters of the descendant `name`, or by
  // default all. As in PyTorch, a frozen BatchNorm2d still updates its running statistics.
  void set_frozen(bool frozen, const std::string& name = "");

  // These two replace each tensor whose dtype or device changes, which detaches its earlier handles
  // from the module. Call parameters() or state_dict() again afterwards.
  void convert_to(DType dtype);  // f32 or f64. Integer buffers keep their type.
  void move_to(Device device);

 protected:
  // The register functions throw std::invalid_argument if `name` is in use. Their results stay
  // valid when this module is moved. A tensor is returned as a pointer, not as a copy of its
  // handle, because convert_to() and move_to() replace it.
  Tensor* register_parameter(const std::string& name, Tensor tensor);
  Tensor* register_buffer(const std::string& name, Tensor tensor);

  // The child's keys get the prefix "`name`.", or no prefix if `name` is empty.
  template <std::derived_from<Module> Child>
  Child& register_module(const std::string& name, Child child) {
    return static_cast<Child&>(add_child(name, std::make_unique<Child>(std::move(child))));
  }

  // Sets the initial values of the tensors that this module registered itself; see copy_values().
  virtual void initialize_parameters(Random& /*random*/) {}

  // Throws std::logic_error if this module was moved from.
  void check_not_moved() const;

 private:
  struct RegisteredTensor {
    std::string name;
    TensorRole role;
    Tensor tensor;
  };

  Tensor* add_tensor(RegisteredTensor entry);
  Module& add_child(const std::string& name, std::unique_ptr<Module> child);
  void reserve_names(const std::vector<std::string>& names);

  // Calls visit(key, entry, owner) for each tensor in this module and its descendants.
  template <typename Visitor>
  void visit_tensors(const Visitor& visit) const;

  std::string name_;
  std::string key_prefix_;
  std::vector<std::unique_ptr<RegisteredTensor>> tensors_;
  std::vector<std::unique_ptr<Module>> children_;

  // The paths of all tensors and modules under the outermost module, to detect duplicate names. All
  // modules of one tree share this set.
  std::shared_ptr<std::set<std::string>> used_names_ = std::make_shared<std::set<std::string>>();
};

// A module with one input and one output.
class Layer : public Module {
 public:
  // Outside training it must be safe to call from several threads. `input` is passed by value, so
  // that its memory can be released as soon as it has been used.
  virtual Tensor forward(const Context& context, Tensor input) const = 0;

  // Calls forward() and passes the output of a named layer to context.observer, an optional forward
  // hook. Call child layers this way. In training, throws std::logic_error if an unfrozen parameter
  // of the layer is not tracked, usually because register_module() was not called.
  Tensor operator()(const Context& context, Tensor input) const;
};

}  // namespace patchcraft
