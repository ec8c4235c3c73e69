// Walker's alias method: a draw from any discrete distribution in constant time.
#pragma once

#include "core/random.h"

namespace graphemb {

// Slot i yields i if a uniform 32-bit value is below `threshold`, and `alias` otherwise.
struct alignas(8) AliasSlot {
  uint32_t threshold;
  int32_t alias;
};

GRAPHEMB_INLINE int32_t resolve_alias(AliasSlot slot, int32_t own_item, uint32_t uniform_bits) {
  // Uses a mask, since compilers turn a comparison here into an unpredictable branch.
  const auto is_own = static_cast<int32_t>((int64_t{uniform_bits} - slot.threshold) >> 32);
  return slot.alias ^ ((slot.alias ^ own_item) & is_own);
}

struct AliasTable {
  const AliasSlot* slots;
  int64_t size;

  GRAPHEMB_INLINE int32_t draw_item(uint64_t bits) const {
    const IndexSample sample = sample_index(bits, size);
    return resolve_alias(slots[sample.index], static_cast<int32_t>(sample.index),
                         sample.uniform_bits);
  }
};

// Fills `slots` with one cursor over the light items (mass <= 1) and one over the heavy items, so
// it needs no work lists. An alias is stored as `values[i]`, or as i if `values` is null. Returns
// the total weight, which must be positive.
template <typename Weight>
GRAPHEMB_INLINE double build_alias(const Weight* weights, const int32_t* values, int64_t size,
                                   AliasSlot* slots) {
  double total_weight = 0;
  int64_t heaviest_index = 0;
  for (int64_t i = 0; i < size; ++i) {
    total_weight += weights[i];
    if (weights[i] > weights[heaviest_index]) heaviest_index = i;
  }
  const double scale = static_cast<double>(size) / total_weight;
  const auto get_mass = [&](int64_t i) { return multiply_unfused(weights[i], scale); };
  const auto get_value = [&](int64_t i) { return values ? values[i] : static_cast<int32_t>(i); };
  const auto find_next = [&](int64_t i, bool is_heavy) {
    while (i < size && (get_mass(i) > 1) != is_heavy) ++i;
    return i;
  };
  const auto assign_slot = [&](int64_t i, double own_mass, int64_t donor) {
    const double threshold = min(max(own_mass, 0.0) * 0x1p32, 0x1p32 - 1);
    slots[i] = {static_cast<uint32_t>(threshold), get_value(donor)};
  };

  // Rounding can leave slots unassigned: they keep their own item, unless its weight is zero.
  for (int64_t i = 0; i < size; ++i) assign_slot(i, 0, weights[i] > 0 ? i : heaviest_index);
  int64_t light = find_next(0, false), heavy = find_next(0, true);
  double remaining_mass = heavy < size ? get_mass(heavy) : 0;
  while (heavy < size) {
    if (remaining_mass > 1) {
      if (light == size) break;
      assign_slot(light, get_mass(light), heavy);
      remaining_mass -= 1 - get_mass(light);
      light = find_next(light + 1, false);
    } else {
      const int64_t donor = find_next(heavy + 1, true);
      if (donor == size) break;
      assign_slot(heavy, remaining_mass, donor);
      remaining_mass = get_mass(donor) - (1 - remaining_mass);
      heavy = donor;
    }
  }
  return total_weight;
}

}  // namespace graphemb
