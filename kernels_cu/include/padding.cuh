// Padding modes, as a map from positions to input elements. refconv/padding.py draws the modes.
// Positions count from the first input element, so the low padding has negative ones.
#pragma once

#include "axes.cuh"

enum PaddingMode : int { kZeros, kReflect, kReplicate, kCircular, kSymmetric };

// The element that a position reads, or -1 for a zero.
template <typename Index>
__device__ __forceinline__ Index source_of(Index position, Index size, Index mode) {
  if (within(position, size)) return position;
  if (mode == kZeros) return -1;
  if (mode == kReplicate || size == 1) return position < 0 ? 0 : size - 1;
  const Index period = mode == kCircular ? size : mode == kSymmetric ? 2 * size : 2 * size - 2;
  const Index place = (position % period + period) % period;
  return place < size ? place : period - place - (mode == kSymmetric);
}

// Calls visit(position) for each position in [begin, end) that reads `element`: its own, and some on
// either border.
template <typename Index, typename Visit>
__device__ __forceinline__ void for_each_reader(Index element, Index size, Index begin, Index end, Index mode,
                                                Visit visit) {
#pragma unroll 1
  for (Index position = begin; position < end; ++position) {
    if (within(position, size) && position != element) {
      position = (position < element ? element : size) - 1;  // Skip the rest of the interior.
    } else if (source_of(position, size, mode) == element) {
      visit(position);
    }
  }
}
