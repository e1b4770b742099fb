// The inner loop of all three kernels: a 1D filter slides over a run of neighbouring results.
//
//     values   v0 v1 v2 v3 v4 v5 ...        A thread keeps a sum for each result of its run, and a
//     tap 0    [s0 s1 s2 s3]                window of as many values. Each tap moves the window on by
//     tap 1       [s0 s1 s2 s3]             one, so it costs one load and feeds a whole run of
//     tap 2          [s0 s1 s2 s3]          multiply-adds.
//
// The number of taps is a run-time value, so one kernel serves every sigma. The loop is unrolled in chunks,
// which keeps the window in registers, and it leaves the last chunk at the last tap. Padding the filter with
// zeros would be simpler, but 0 * NaN would spread a NaN further than the filter reaches.
#pragma once

#include "numeric.cuh"

// 64 bytes of sums.
template <typename Acc>
constexpr int kChunk = 64 / sizeof(Acc);

// The weights that one 16-byte load brings.
template <typename Acc>
struct alignas(16) Weights {
  static constexpr int kCount = 16 / sizeof(Acc);
  Acc at[kCount];
};

// A filter in shared memory. Its first tap is the last of a group, so that each chunk starts a group.
template <typename Acc>
__device__ __forceinline__ int groups_for(int taps) {
  return 1 + (taps + Weights<Acc>::kCount - 2) / Weights<Acc>::kCount;
}

// A null filter is all ones.
template <typename Acc, typename W, typename Index>
__device__ __forceinline__ Acc weight_at(const W* w, Index offset) {
  return w ? convert<Acc>(w[offset]) : Acc{1};
}

// The block copies `count` filters to shared memory. read(filter, tap) gives a weight.
template <typename Acc, typename Read>
__device__ __forceinline__ void stage_filters(Weights<Acc>* staged, int count, int taps, Read read) {
  constexpr int kCount = Weights<Acc>::kCount;
  const int places = groups_for<Acc>(taps) * kCount;
  for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < count * places; i += blockDim.x * blockDim.y) {
    const int tap = i % places - (kCount - 1);
    staged[i / kCount].at[i % kCount] = tap >= 0 && tap < taps ? read(i / places, tap) : Acc{};
  }
}

// SciPy's dense filters leave such a weight out, so that it does not spread a NaN.
template <typename Acc>
__device__ __forceinline__ bool is_negligible(Acc weight) {
  return !(fabs(weight) > static_cast<Acc>(0x1p-52));
}

template <bool kSkipsZeros, typename Acc, int kRun>
__device__ __forceinline__ void add_tap(Acc (&sums)[kRun], const Acc* window, Acc weight) {
  if (kSkipsZeros && is_negligible(weight)) return;
#pragma unroll
  for (int i = 0; i < kRun; ++i) sums[i] += window[i] * weight;
}

// Adds the first `count` taps of a chunk.
template <bool kSkipsZeros, typename Acc, int kRun, typename Values>
__device__ __forceinline__ void add_chunk(Acc (&sums)[kRun], Acc (&window)[kRun + kChunk<Acc>],
                                          const Weights<Acc>* filter, const Values& values, int count) {
  constexpr int kCount = Weights<Acc>::kCount;
  Weights<Acc> group;
#pragma unroll
  for (int tap = 0; tap < kChunk<Acc>; ++tap) {
    if (tap >= count) break;
    if (tap % kCount == 0) group = filter[tap / kCount];
    window[kRun + tap] = values[tap];
    add_tap<kSkipsZeros>(sums, window + tap + 1, group.at[tap % kCount]);
  }
}

// sums[i] += filter[tap] * value[i + tap], over all taps. `values` is a cursor: values[j] is the j-th value
// from where it stands, and advance(n) moves it on.
template <bool kSkipsZeros = false, typename Acc, int kRun, typename Values>
__device__ __forceinline__ void slide(Acc (&sums)[kRun], const Weights<Acc>* filter, Values values,
                                      int taps) {
  Acc window[kRun + kChunk<Acc>];
#pragma unroll
  for (int i = 0; i < kRun; ++i) window[i] = values[i];
  add_tap<kSkipsZeros>(sums, window, filter++->at[Weights<Acc>::kCount - 1]);
  values.advance(kRun);
#pragma unroll 1
  for (int left = taps - 1; left >= kChunk<Acc>; left -= kChunk<Acc>) {
    add_chunk<kSkipsZeros>(sums, window, filter, values, kChunk<Acc>);
#pragma unroll
    for (int i = 0; i < kRun; ++i) window[i] = window[i + kChunk<Acc>];
    filter += kChunk<Acc> / Weights<Acc>::kCount;
    values.advance(kChunk<Acc>);
  }
  add_chunk<kSkipsZeros>(sums, window, filter, values, (taps - 1) % kChunk<Acc>);
}

// The cursor over values that lie kStride apart.
template <typename Acc, int kStride>
struct Spaced {
  const Acc* first;

  __device__ __forceinline__ Acc operator[](int j) const { return first[j * kStride]; }
  __device__ __forceinline__ void advance(int count) { first += count * kStride; }
};
