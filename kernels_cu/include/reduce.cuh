// Sums across a warp and across a block. The order of additions is fixed, so the bits repeat.
#pragma once

#include "numeric.cuh"

constexpr int kWarpSize = 32;
constexpr unsigned kFullWarp = 0xffffffffu;
constexpr int kMaxReducingWarps = 8;

// Sums `value` over the warp, for every lane. Each step halves the lanes that still differ, so five
// steps replace 31 additions, and no shared memory or barrier is needed.
template <typename Acc>
__device__ __forceinline__ Acc warp_sum(Acc value) {
  if constexpr (kIsComplex<Acc>) {
    return {warp_sum(value.real), warp_sum(value.imag)};
  } else {
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(kFullWarp, value, distance);
    }
    return value;
  }
}

// Sums each of `values` over the block, and calls emit(i, total) once for each, from some thread.
// The block is up to kMaxReducingWarps whole warps, and calls this once.
template <typename Acc, int kCount, typename Emit>
__device__ __forceinline__ void block_sums(const Acc (&values)[kCount], Emit emit) {
  __shared__ Acc warp_totals[kMaxReducingWarps][kCount];
  const int thread = threadIdx.x, threads = blockDim.x;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Acc total = warp_sum(values[i]);
    if (thread % kWarpSize == 0) warp_totals[thread / kWarpSize][i] = total;
  }
  __syncthreads();  // Every warp's totals are written before any thread adds them up.
  for (int i = thread; i < kCount; i += threads) {
    Acc total = warp_totals[0][i];
    for (int warp = 1; warp < threads / kWarpSize; ++warp) total = total + warp_totals[warp][i];
    emit(i, total);
  }
}

// Where a block puts its share of a sum that is split over `splits` blocks. A single share is the
// result. Several go unrounded to `partials`, for the kernel `sum_partials` to add in order.
template <typename Acc, typename Out>
__device__ __forceinline__ void store_share(Acc share, Int64 element, int split, int splits, Acc* partials,
                                            Out* result) {
  if (splits == 1) {
    result[element] = convert<Out>(share);
  } else {
    partials[element * splits + split] = share;
  }
}
