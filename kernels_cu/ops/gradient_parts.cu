// The launches around a dz in parts (gradient_parts.cuh): its scales, dx's weights, and the sum of dw's
// parts.
#include "axes.cuh"
#include "gradient_parts.cuh"
#include "reduce.cuh"

__device__ __forceinline__ float warp_max(float value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value = fmaxf(value, from_lane_xor(value, distance));
  return value;
}

// The largest finite magnitude in this block's share of dy or, in the grid's second row, of w. Both are
// dense.
__global__ void find_peaks(const __half* dy, const __half* w, float* peaks, Int64 dy_size, Int64 w_size) {
  using Vector = Bundle<__half, 8>;
  const __half* const array = blockIdx.y ? w : dy;
  const Int64 size = blockIdx.y ? w_size : dy_size, threads = Int64{gridDim.x} * blockDim.x;
  const Int64 vectors = reinterpret_cast<Int64>(array) % sizeof(Vector) ? 0 : size / 8;
  float peak = 0;
  const auto take = [&](__half element) {
    const float value = convert<float>(element);
    peak = fmaxf(peak, isfinite(value) ? fabsf(value) : 0);
  };
#pragma unroll 4
  for (Int64 i = global_thread<Int64>(); i < vectors; i += threads) {
    const Vector vector = reinterpret_cast<const Vector*>(array)[i];
#pragma unroll
    for (const __half element : vector.channels) take(element);
  }
  for (Int64 i = 8 * vectors + global_thread<Int64>(); i < size; i += threads) take(array[i]);

  __shared__ float of_warps[kWarpSize];
  peak = warp_max(peak);
  if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = peak;
  __syncthreads();  // Every warp's peak is there.
  if (threadIdx.x >= kWarpSize) return;
  peak = warp_max(threadIdx.x < blockDim.x / kWarpSize ? of_warps[threadIdx.x] : 0);
  if (threadIdx.x == 0) peaks[blockIdx.y * gridDim.x + blockIdx.x] = peak;
}

// The power of two that brings a peak to just under 2^15. The bounds keep it and its inverse finite.
__device__ __forceinline__ float headroom(float peak) {
  const unsigned exponent = __float_as_uint(fminf(fmaxf(peak, 0x1p-30f), 0x1p110f)) >> 23;  // plus 127
  return __uint_as_float((2 * 127 + 14 - exponent) << 23);
}

// One warp. No slope exceeds `steepest`. The large part meets w * small, so that must fit float16 too.
__global__ void choose_scales(const float* peaks, float* scales, int blocks, double steepest) {
  float dy = 0, w = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < blocks; i += kWarpSize)
    dy = fmaxf(dy, peaks[i]), w = fmaxf(w, peaks[blocks + i]);
  const float whole = headroom(warp_max(dy) * steepest), small = fminf(2 * headroom(warp_max(w)), 2048);
  if (threadIdx.x == 0) *reinterpret_cast<PartScales*>(scales) = {1 / (whole * small), whole, small};
}

// Weights are (outer, inner), and their parts (outer, part, inner).
struct WeightParts {
  Int64 count, inner, parts;

  __device__ __forceinline__ Int64 offset(Int64 index, int part) const {
    return index + (index / inner * (parts - 1) + part) * inner;
  }
};

// The small parts of dz may be 0 or have either sign, so their products with an Inf are left out: the first
// part's say what the sum is.
template <typename T>
__global__ void repeat_weights(const T* __restrict__ w, const float* scales, T* __restrict__ repeated,
                               WeightParts g) {
  const Int64 index = global_thread<Int64>();
  if (index >= g.count) return;
  const float weight = convert<float>(w[index]);
  repeated[g.offset(index, 0)] = convert<T>(weight * PartScales::from(scales).small);
  for (int part = 1; part < g.parts; ++part)
    repeated[g.offset(index, part)] = convert<T>(isfinite(weight) ? weight : 0);
}

template <typename T>
__global__ void add_parts(const float* __restrict__ sums, const float* scales, T* __restrict__ dw,
                          WeightParts g) {
  const Int64 index = global_thread<Int64>();
  if (index >= g.count) return;
  const PartScales by = PartScales::from(scales);
  float large = sums[g.offset(index, 0)], small = 0;
  for (int part = 1; part < g.parts; ++part) small += sums[g.offset(index, part)];
  dw[index] = convert<T>(isfinite(large) ? (large + small / by.small) / by.whole : large);
}
