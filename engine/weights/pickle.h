// Parses a Python pickle as data. Where Python would import or call a name, the parser only records
// the name and the arguments.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

namespace patchcraft::pickle {

enum class Kind {
  integer,        // `number`; also True and False
  text,           // `text`
  global,         // `module`, and in `text` the name within the module
  sequence,       // `items`: a tuple, list or set
  dict,           // `items`: key, value, key, value, ...
  call,           // `callable`, `arguments`, and `items` or `state` if set on the result
  persistent_id,  // `arguments`: a reference to data outside the pickle
  other,          // None, floats, bytes, integers beyond 32 bits, strings over 1024 bytes
};

struct Value {
  Kind kind = Kind::other;
  int64_t number = 0;
  std::string_view text = {};
  std::string_view module = {};
  const Value* callable = nullptr;
  const Value* arguments = nullptr;
  const Value* state = nullptr;  // What Python would set as the object's attributes.
  std::vector<Value*> items = {};

  bool is_call_of(std::string_view module_name, std::string_view name) const {
    return kind == Kind::call && callable->module == module_name && callable->text == name;
  }
};

// Values can be shared and can form cycles, so one flat container owns them all.
class Document {
 public:
  // Protocols 2 to 5. The values point into `bytes`. Throws std::runtime_error.
  explicit Document(std::string_view bytes);
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;

  const Value& root() const { return *root_; }

 private:
  std::deque<Value> values_;
  const Value* root_;
};

}  // namespace patchcraft::pickle
