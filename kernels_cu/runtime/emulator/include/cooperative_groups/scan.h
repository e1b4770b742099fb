// Stands in for CUDA's header of this name.
#pragma once

#include "../cooperative_groups.h"

namespace cooperative_groups {

#define EMULATOR_COMBINER(name, expression)             \
  template <typename T>                                 \
  struct name {                                         \
    T operator()(T x, T y) const { return expression; } \
  };

EMULATOR_COMBINER(plus, x + y)
EMULATOR_COMBINER(less, y < x ? y : x)
EMULATOR_COMBINER(greater, x < y ? y : x)
EMULATOR_COMBINER(bit_and, x& y)
EMULATOR_COMBINER(bit_or, x | y)
EMULATOR_COMBINER(bit_xor, x ^ y)

template <typename T, typename Combine = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  for (unsigned distance = 1; distance < group.size(); distance *= 2) {
    const T earlier = group.shfl_up(value, distance);
    if (group.thread_rank() >= distance) value = combine(value, earlier);
  }
  return value;
}

template <typename T, typename Combine = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  const T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() == 0 ? T{} : earlier;
}

}  // namespace cooperative_groups
