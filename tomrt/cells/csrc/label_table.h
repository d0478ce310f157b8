// A column's labels as they are written, hashed once.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace tomrt {

class LabelTable {
 public:
  explicit LabelTable(std::vector<std::string> labels) : labels_(std::move(labels)) {
    std::size_t size = 16;
    // A small table is kept sparse, since each collision is a mispredicted branch.
    while (size < (labels_.size() < 2'000 ? 8 : 2) * labels_.size()) size *= 2;
    slots_.assign(size, Slot{0, 0, -1});
    for (std::size_t code = 0; code < labels_.size(); ++code) {
      const std::string& label = labels_[code];
      const std::uint64_t key = key_of(label);
      slots_[find(label, key)] = {key, static_cast<std::uint32_t>(label.size()), static_cast<int>(code)};
    }
  }

  // -1 if no label is written so.
  int code(std::string_view text) const { return slots_[find(text, key_of(text))].code; }

 private:
  struct Slot {
    std::uint64_t key;
    std::uint32_t size;
    int code;
  };

  template <class T>
  static std::uint64_t read(const char* from) {
    T bytes;
    std::memcpy(&bytes, from, sizeof bytes);
    return bytes;
  }

  static std::uint64_t mixed(std::uint64_t x) {
    x *= 0x9e3779b97f4a7c15u;
    return x ^ x >> 32;
  }

  // Up to eight bytes, the key and the size tell texts apart with no comparison.
  static std::uint64_t key_of(std::string_view text) {
    const char* at = text.data();
    const std::size_t size = text.size();
    if (size == 0) return 0;
    if (size < 4)
      return read<std::uint8_t>(at) | read<std::uint8_t>(at + size / 2) << 8 | read<std::uint8_t>(at + size - 1) << 16;
    if (size <= 8) return read<std::uint32_t>(at) | read<std::uint32_t>(at + size - 4) << 32;
    std::uint64_t key = read<std::uint64_t>(at + size - 8);
    for (std::size_t i = 0; i + 8 < size; i += 8) key = mixed(key) ^ read<std::uint64_t>(at + i);
    return key;
  }

  std::size_t find(std::string_view text, std::uint64_t key) const {
    const std::size_t last = slots_.size() - 1;
    for (std::size_t i = mixed(mixed(key) + text.size()) & last;; i = (i + 1) & last) {
      const Slot& slot = slots_[i];
      if (slot.key == key && slot.size == text.size() && (text.size() <= 8 || labels_[slot.code] == text)) return i;
      if (slot.code < 0) return i;
    }
  }

  std::vector<std::string> labels_;
  std::vector<Slot> slots_;
};

}  // namespace tomrt
