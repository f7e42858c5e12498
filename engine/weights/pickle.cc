// A pickle is a program for a stack machine; Python's pickletools module documents the opcodes.
#include "engine/weights/pickle.h"

#include <cstring>
#include <format>
#include <map>
#include <stdexcept>
#include <utility>

namespace patchcraft::pickle {
namespace {

enum class Opcode : uint8_t {
  // clang-format off
  protocol = 0x80, frame = 0x95, stop = '.', mark = '(', pop = '0', pop_mark = '1',
  none = 'N', new_true = 0x88, new_false = 0x89, float8 = 'G',
  int1 = 'K', int2 = 'M', int4 = 'J', long1 = 0x8a, long4 = 0x8b,
  text1 = 0x8c, text4 = 'X', string1 = 'U', string4 = 'T', bytes1 = 'C', bytes4 = 'B',
  byte_array8 = 0x96,
  empty_tuple = ')', tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87, tuple = 't', frozen_set = 0x91,
  empty_list = ']', empty_set = 0x8f, append = 'a', appends = 'e', add_items = 0x90,
  empty_dict = '}', set_item = 's', set_items = 'u',
  global = 'c', stack_global = 0x93, reduce = 'R', new_object = 0x81, build = 'b',
  new_object_with_keywords = 0x92, persistent_id = 'Q',
  put1 = 'q', put4 = 'r', memoize = 0x94, get1 = 'h', get4 = 'j',
  // clang-format on
};

constexpr size_t kMaxNameBytes = 1024;

[[noreturn]] void throw_corrupt_pickle(std::string_view reason) {
  throw std::runtime_error(std::format("the pickle is damaged: {}", reason));
}

// Bounds the memory use: one byte of input can create a value or a memo entry.
void check_value_count(size_t value_count) {
  constexpr size_t kMaxValues = 500'000;
  if (value_count >= kMaxValues) throw_corrupt_pickle(std::format("over {} values", kMaxValues));
}

class Unpickler {
 public:
  Unpickler(std::string_view bytes, std::deque<Value>& values)
      : remaining_bytes_(bytes), values_(values) {}

  const Value* parse() {
    for (auto opcode = read_scalar<Opcode>(); opcode != Opcode::stop;
         opcode = read_scalar<Opcode>())
      interpret_opcode(opcode);
    return pop_value();
  }

 private:
  void interpret_opcode(Opcode opcode) {
    using enum Opcode;
    // clang-format off
    switch (opcode) {
      // Scalars. Floats, long integers and byte strings are skipped: no tensor record needs them.
      case none:                       push_skipped(0); break;
      case float8:                     push_skipped(8); break;
      case bytes1: case long1:         push_skipped(read_scalar<uint8_t>()); break;
      case bytes4: case long4:         push_skipped(read_scalar<uint32_t>()); break;
      case byte_array8:                push_skipped(read_scalar<uint64_t>()); break;
      case new_false:                  push_integer(0); break;
      case new_true:                   push_integer(1); break;
      case int1:                       push_integer(read_scalar<uint8_t>()); break;
      case int2:                       push_integer(read_scalar<uint16_t>()); break;
      case int4:                       push_integer(read_scalar<int32_t>()); break;
      case text1: case string1:        push_text(consume_bytes(read_scalar<uint8_t>())); break;
      case text4: case string4:        push_text(consume_bytes(read_scalar<uint32_t>())); break;

      // Containers
      case empty_dict:                 push_value({.kind = Kind::dict}); break;
      case empty_tuple:
      case empty_list: case empty_set: push_sequence({}); break;
      case tuple1:                     push_sequence(pop_values(1)); break;
      case tuple2:                     push_sequence(pop_values(2)); break;
      case tuple3:                     push_sequence(pop_values(3)); break;
      case tuple: case frozen_set:     push_sequence(pop_to_mark()); break;
      case append:                     extend_top(pop_values(1)); break;
      case set_item:                   extend_top(pop_values(2)); break;
      case appends:
      case add_items: case set_items:  extend_top(pop_to_mark()); break;

      // Objects, which are recorded and not constructed
      case global:                     push_inline_global(); break;
      case stack_global:               push_global(pop_values(2)); break;
      case reduce: case new_object:    push_call(pop_values(2)); break;
      case new_object_with_keywords:   push_call(pop_values(3)); break;
      case build:                      set_top_state(pop_value()); break;
      case persistent_id:              push_persistent_id(pop_value()); break;

      // Framing, the stack and the memo
      case protocol:                   consume_bytes(1); break;
      case frame:                      consume_bytes(8); break;
      case mark:                       marks_.push_back(stack_.size()); break;
      case pop:                        pop_value(); break;
      case pop_mark:                   pop_to_mark(); break;
      case put1:                       store_memo(read_scalar<uint8_t>()); break;
      case put4:                       store_memo(read_scalar<uint32_t>()); break;
      case memoize:                    store_memo(memo_.size()); break;
      case get1:                       load_memo(read_scalar<uint8_t>()); break;
      case get4:                       load_memo(read_scalar<uint32_t>()); break;

      default: throw_corrupt_pickle(std::format("unknown opcode {:#04x}", static_cast<int>(opcode)));
    }
    // clang-format on
  }

  std::string_view consume_bytes(size_t size) {
    if (size > remaining_bytes_.size()) throw_corrupt_pickle("unexpected end of data");
    return std::exchange(remaining_bytes_, remaining_bytes_.substr(size)).substr(0, size);
  }

  std::string_view consume_line() {
    const std::string_view line = consume_bytes(remaining_bytes_.find('\n'));
    if (line.size() > kMaxNameBytes)
      throw_corrupt_pickle(std::format("a name has over {} bytes", kMaxNameBytes));
    consume_bytes(1);
    return line;
  }

  template <typename T>
  T read_scalar() {
    T value;
    std::memcpy(&value, consume_bytes(sizeof(T)).data(), sizeof(T));
    return value;
  }

  void push_value(Value value) {
    check_value_count(values_.size());
    stack_.push_back(&values_.emplace_back(std::move(value)));
  }

  void push_integer(int64_t number) { push_value({.kind = Kind::integer, .number = number}); }

  // Long strings are dropped: comparing a long dict key that the memo repeats a million times would
  // take minutes.
  void push_text(std::string_view text) {
    push_value(text.size() > kMaxNameBytes ? Value{} : Value{.kind = Kind::text, .text = text});
  }

  void push_sequence(std::vector<Value*> items) {
    push_value({.kind = Kind::sequence, .items = std::move(items)});
  }

  void push_inline_global() {
    const std::string_view module = consume_line();
    push_value({.kind = Kind::global, .text = consume_line(), .module = module});
  }

  void push_global(const std::vector<Value*>& operands) {
    push_value({.kind = Kind::global, .text = operands[1]->text, .module = operands[0]->text});
  }

  void push_call(const std::vector<Value*>& operands) {
    push_value({.kind = Kind::call, .callable = operands[0], .arguments = operands[1]});
  }

  void push_persistent_id(const Value* id) {
    push_value({.kind = Kind::persistent_id, .arguments = id});
  }

  void push_skipped(size_t size) {
    consume_bytes(size);
    push_value({});
  }

  Value* get_top() {
    if (stack_.empty()) throw_corrupt_pickle("stack underflow");
    return stack_.back();
  }

  Value* pop_value() { return pop_values(1).front(); }

  std::vector<Value*> pop_values(size_t count) {
    if (count > stack_.size()) throw_corrupt_pickle("stack underflow");
    std::vector<Value*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<Value*> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size())
      throw_corrupt_pickle("no mark on the stack");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_values(count);
  }

  void extend_top(const std::vector<Value*>& items) { get_top()->items.append_range(items); }
  void set_top_state(const Value* state) { get_top()->state = state; }

  void store_memo(size_t index) {
    check_value_count(memo_.size());
    memo_[index] = get_top();
  }

  void load_memo(size_t index) {
    const auto entry = memo_.find(index);
    if (entry == memo_.end())
      throw_corrupt_pickle(std::format("memo entry {} does not exist", index));
    stack_.push_back(entry->second);
  }

  std::string_view remaining_bytes_;
  std::deque<Value>& values_;
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, Value*> memo_;
};

}  // namespace

Document::Document(std::string_view bytes) : root_(Unpickler(bytes, values_).parse()) {}

}  // namespace patchcraft::pickle
