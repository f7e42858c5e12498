#include "layers/module.h"

#include <format>
#include <ranges>
#include <stdexcept>

#include "engine/autograd.h"

namespace patchcraft {
namespace {

bool is_float(const Tensor& tensor) {
  return tensor.dtype() == DType::f32 || tensor.dtype() == DType::f64;
}

// A copy of `source` with the type and the device of `target`.
Tensor copy_for_loading(const std::string& key, const Tensor& source, const Tensor& target) {
  if (source.shape() != target.shape()) {
    throw std::runtime_error(std::format("{} has shape {}, expected {}", key,
                                         to_string(source.shape()), to_string(target.shape())));
  }
  if (is_float(source) != is_float(target)) {
    // Scripts that cast a checkpoint often cast its counters too. No output depends on them.
    if (is_float(source)) return target;
    throw std::runtime_error(std::format("{} holds integers, expected floating point", key));
  }
  const Tensor copy = source.to(Device::cpu).to(target.dtype());
  if (!all_finite(copy)) throw std::runtime_error(std::format("{} holds NaN or infinity", key));
  return copy.to(target.device());
}

}  // namespace

void copy_values(const Tensor& source, Tensor& destination) {
  if (source.shape() != destination.shape()) {
    throw std::invalid_argument(std::format("cannot copy a tensor of shape {} into one of shape {}",
                                            source.shape(), destination.shape()));
  }
  if (source.version() == destination.version()) return;  // They share their storage.
  const DType dtype = destination.dtype();
  const Device device = destination.device();
  const Tensor values =
      (source.dtype() == dtype ? source : source.to(Device::cpu).to(dtype)).to(device);
  get_device_runtime(device).copy(destination.mutable_data(device), values.data(device),
                                  values.size() * get_element_size(dtype));
}

// Registration

void Module::check_not_moved() const {
  if (used_names_ == nullptr) throw std::logic_error("a module was used after it was moved from");
}

Tensor* Module::register_parameter(const std::string& name, Tensor tensor) {
  return add_tensor({name, TensorRole::parameter, std::move(tensor)});
}

Tensor* Module::register_buffer(const std::string& name, Tensor tensor) {
  return add_tensor({name, TensorRole::buffer, std::move(tensor)});
}

Tensor* Module::add_tensor(RegisteredTensor entry) {
  if (entry.name.empty() || !entry.tensor.defined())
    throw std::invalid_argument(std::format("tensor {:?} needs a name and values", entry.name));
  reserve_names({key_prefix_ + entry.name});
  return &tensors_.emplace_back(std::make_unique<RegisteredTensor>(std::move(entry)))->tensor;
}

Module& Module::add_child(const std::string& name, std::unique_ptr<Module> child) {
  child->check_not_moved();
  const std::string prefix = name.empty() ? key_prefix_ : key_prefix_ + name + ".";
  std::vector<std::string> new_names;
  if (!name.empty()) new_names.push_back(key_prefix_ + name);
  for (const std::string& inner_name : *child->used_names_)
    new_names.push_back(prefix + inner_name);
  reserve_names(new_names);

  for (Module* module : child->list_modules()) {
    if (!module->name_.empty()) module->name_.insert(0, prefix);
    module->key_prefix_.insert(0, prefix);
    module->used_names_ = used_names_;
  }
  if (!name.empty()) child->name_ = key_prefix_ + name;
  return *children_.emplace_back(std::move(child));
}

void Module::reserve_names(const std::vector<std::string>& names) {
  check_not_moved();
  for (const std::string& name : names) {
    if (used_names_->contains(name))
      throw std::invalid_argument(std::format("the name {:?} is registered twice", name));
  }
  used_names_->insert_range(names);
}

// Traversal

std::vector<Module*> Module::list_modules() {
  std::vector<Module*> modules = {this};
  for (const auto& child : children_) modules.append_range(child->list_modules());
  return modules;
}

std::vector<const Module*> Module::list_modules() const {
  std::vector<const Module*> modules = {this};
  for (const auto& child : children_) modules.append_range(child->list_modules());
  return modules;
}

template <typename Visitor>
void Module::visit_tensors(const Visitor& visit) const {
  for (const Module* owner : list_modules()) {
    const std::string prefix = owner->key_prefix_.substr(key_prefix_.size());
    for (const auto& entry : owner->tensors_) visit(prefix + entry->name, *entry, owner);
  }
}

std::vector<StateEntry> Module::list_state() const {
  std::vector<StateEntry> entries;
  visit_tensors([&](const std::string& key, const RegisteredTensor& entry, const Module* owner) {
    entries.push_back({key, entry.tensor, entry.role, owner});
  });
  return entries;
}

NamedTensors Module::state_dict() const {
  NamedTensors tensors;
  for (const StateEntry& entry : list_state()) tensors[entry.name] = entry.tensor;
  return tensors;
}

NamedTensors Module::parameters() const {
  NamedTensors tensors;
  for (const StateEntry& entry : list_state()) {
    if (entry.role == TensorRole::parameter) tensors[entry.name] = entry.tensor;
  }
  return tensors;
}

int64_t Module::count_parameters() const {
  int64_t count = 0;
  for (const StateEntry& entry : list_state()) {
    if (entry.role != TensorRole::buffer) count += entry.tensor.size();
  }
  return count;
}

// Changing the state

void Module::initialize(Random& random) {
  for (const auto& child : children_) child->initialize(random);
  initialize_parameters(random);
}

LoadResult Module::load_state_dict(const NamedTensors& tensors, LoadMode mode) {
  const bool is_strict = mode == LoadMode::strict;
  LoadResult result;
  NamedTensors new_state = state_dict();
  for (const std::string& key : std::views::keys(tensors)) {
    if (new_state.contains(key)) continue;
    if (is_strict) throw std::runtime_error(std::format("{:?} belongs to no layer", key));
    result.unexpected_keys.push_back(key);
  }
  for (auto& [key, tensor] : new_state) {
    if (const auto source = tensors.find(key); source != tensors.end()) {
      tensor = copy_for_loading(key, source->second, tensor);
    } else if (is_float(tensor)) {
      if (is_strict) throw std::runtime_error(std::format("{} is missing", key));
      result.missing_keys.push_back(key);
    }
  }
  visit_tensors([&](const std::string& key, RegisteredTensor& entry, const Module*) {
    copy_values(new_state.at(key), entry.tensor);
  });
  return result;
}

void Module::copy_state_from(const Module& source) {
  const NamedTensors state = source.state_dict();
  visit_tensors([&](const std::string& key, RegisteredTensor& entry, const Module*) {
    copy_values(state.at(key), entry.tensor);
  });
}

void Module::set_frozen(bool frozen, const std::string& name) {
  bool found = name.empty();
  visit_tensors([&](const std::string& key, RegisteredTensor& entry, const Module*) {
    if (entry.role == TensorRole::buffer) return;
    if (!name.empty() && key != name && !key.starts_with(name + ".")) return;
    entry.role = frozen ? TensorRole::frozen_parameter : TensorRole::parameter;
    found = true;
  });
  if (!found) throw std::invalid_argument(std::format("set_frozen: no parameter under {:?}", name));
}

void Module::convert_to(DType dtype) {
  visit_tensors([&](const std::string&, RegisteredTensor& entry, const Module*) {
    if (is_float(entry.tensor) && entry.tensor.dtype() != dtype)
      entry.tensor = entry.tensor.to(dtype);
  });
}

void Module::move_to(Device device) {
  visit_tensors([&](const std::string&, RegisteredTensor& entry, const Module*) {
    entry.tensor = entry.tensor.to(device);
  });
}

Tensor Layer::operator()(const Context& context, Tensor input) const {
  check_not_moved();
  if (context.training && context.tape != nullptr) {
    for (const auto& [key, parameter] : parameters()) {
      if (is_tracked(context, parameter)) continue;
      throw std::logic_error(std::format(
          "parameter {:?} would not be trained; add its layer with register_module(), or freeze it",
          key));
    }
  }
  Tensor output = forward(context, std::move(input));
  if (!get_name().empty()) context.observe(get_name(), output);
  return output;
}

}  // namespace patchcraft
