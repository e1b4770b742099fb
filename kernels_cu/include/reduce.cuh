// Sums across a warp and across a block. The order of additions is fixed, so the bits repeat.
#pragma once

#include "bundle.cuh"

constexpr int kWarpSize = 32;
constexpr unsigned kFullWarp = 0xffffffffu;
constexpr int kMaxReducingWarps = 8;

// The `value` of the lane whose number differs from this one's in the bit `distance`.
template <typename Acc>
__device__ __forceinline__ Acc from_lane_xor(Acc value, int distance) {
  if constexpr (kChannelsIn<Acc> > 1) {
    return each_channel<kChannelsIn<Acc>>([&](int i) { return from_lane_xor(value.channels[i], distance); });
  } else if constexpr (kIsComplex<Acc>) {
    return {from_lane_xor(value.real, distance), from_lane_xor(value.imag, distance)};
  } else {
    return __shfl_xor_sync(kFullWarp, value, distance);
  }
}

// Sums `value` over the warp, for every lane. Each step halves the lanes that still differ, so five
// steps replace 31 additions, and no shared memory or barrier is needed.
template <typename Acc>
__device__ __forceinline__ Acc warp_sum(Acc value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value = value + from_lane_xor(value, distance);
  return value;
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

// As block_sums, for `members` separate sets of sums: thread t belongs to set t % members. `members` is a
// power of two up to the warp's size. Calls emit(member, i, total).
template <typename Acc, int kCount, typename Emit>
__device__ __forceinline__ void interleaved_block_sums(Acc (&values)[kCount], int members, Emit emit) {
  __shared__ Acc totals[kCount][kWarpSize];
  const int thread = threadIdx.x, threads = blockDim.x, lane = thread % kWarpSize;
#pragma unroll 1
  for (int distance = kWarpSize / 2; distance >= members; distance /= 2) {
#pragma unroll
    for (Acc& value : values) value = value + from_lane_xor(value, distance);
  }
  // A row of totals for each warp would not fit in shared memory, so the warps add theirs in turn.
#pragma unroll 1
  for (int warp = 0; warp < threads / kWarpSize; ++warp) {
    if (thread / kWarpSize == warp && lane < members) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) totals[i][lane] = warp == 0 ? values[i] : totals[i][lane] + values[i];
    }
    __syncthreads();  // This warp's turn ends before the next warp's, or the emitting, begins.
  }
  for (int index = thread; index < kCount * members; index += threads) {
    emit(index / kCount, index % kCount, totals[index % kCount][index / kCount]);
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
