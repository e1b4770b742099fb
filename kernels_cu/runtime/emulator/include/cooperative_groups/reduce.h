// Stands in for CUDA's header of this name.
#pragma once

#include "scan.h"

namespace cooperative_groups {

template <typename T, typename Combine>
T reduce(const coalesced_group& group, T value, Combine combine) {
  const unsigned size = group.size();
  if ((size & (size - 1)) != 0) return group.shfl(inclusive_scan(group, value, combine), size - 1);
  for (unsigned distance = size / 2; distance > 0; distance /= 2)
    value = combine(value, group.shfl_xor(value, distance));
  return value;
}

}  // namespace cooperative_groups
