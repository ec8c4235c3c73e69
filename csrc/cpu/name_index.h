// Assigns integer codes to strings in order of first appearance. In a large table each lookup is
// two cache misses, so lookups are batched and prefetched.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace graphemb::cpu {

class NameIndex {
 public:
  // The concatenated distinct names, and the offset of each.
  std::string text;
  std::vector<int64_t> name_offsets{0};

  // Name i is bytes[offsets[i] .. offsets[i + 1]).
  void factorize(const char* bytes, const int64_t* offsets, int64_t count, int32_t* codes) {
    constexpr int64_t kBatchSize = 32;
    for (int64_t first = 0; first < count; first += kBatchSize) {
      if (2 * (name_offsets.size() + kBatchSize) > slots_.size()) grow_table();
      const int64_t size = std::min(kBatchSize, count - first);
      std::string_view names[kBatchSize];
      uint32_t hashes[kBatchSize];
      for (int64_t i = 0; i < size; ++i) {
        const int64_t* bound = offsets + first + i;
        names[i] = {bytes + bound[0], static_cast<size_t>(bound[1] - bound[0])};
        hashes[i] = static_cast<uint32_t>(std::hash<std::string_view>()(names[i]));
        __builtin_prefetch(&slots_[get_home_slot(hashes[i])]);
      }
      for (int64_t i = 0; i < size; ++i) {
        __builtin_prefetch(&text[slots_[get_home_slot(hashes[i])].begin]);
      }
      for (int64_t i = 0; i < size; ++i) codes[first + i] = find_or_add(names[i], hashes[i]);
    }
  }

 private:
  struct Slot {
    uint64_t begin : 40, length : 24;
    uint32_t hash;
    int32_t code_plus_one;
  };

  size_t get_home_slot(size_t hash) const { return hash & (slots_.size() - 1); }

  int32_t find_or_add(std::string_view name, uint32_t hash) {
    size_t index = get_home_slot(hash);
    for (; slots_[index].code_plus_one; index = get_home_slot(index + 1)) {
      const Slot& slot = slots_[index];
      if (slot.hash == hash && name == std::string_view(&text[slot.begin], slot.length)) {
        return slot.code_plus_one - 1;
      }
    }
    if (name_offsets.size() > INT32_MAX || name.size() >> 24) {
      throw std::length_error(
          "too many names (the limit is 2^31 - 1), or a name longer than 16 MB");
    }
    slots_[index] = {text.size(), name.size(), hash, static_cast<int32_t>(name_offsets.size())};
    name_offsets.push_back(text.append(name).size());
    return slots_[index].code_plus_one - 1;
  }

  void grow_table() {
    std::vector<Slot> old_slots(std::max<size_t>(256, 2 * slots_.size()));
    old_slots.swap(slots_);
    for (const Slot& slot : old_slots) {
      if (!slot.code_plus_one) continue;
      size_t index = get_home_slot(slot.hash);
      while (slots_[index].code_plus_one) index = get_home_slot(index + 1);
      slots_[index] = slot;
    }
  }

  std::vector<Slot> slots_;
};

}  // namespace graphemb::cpu
