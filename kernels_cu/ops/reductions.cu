// Long sums without atomics: the last stage of every sum that is split over blocks.
#include "axes.cuh"
#include "reduce.cuh"

// Adds up each element's shares, with `lanes` lanes for an element: a power of two, up to a warp.
template <typename Acc, typename Store>
__device__ __forceinline__ void add_shares(const Acc* partials, Int64 first, Int64 end, int splits, int lanes,
                                           Store store) {
  const Int64 element = first + (global_thread<Int64>() >> __popc(lanes - 1));
  const int lane = threadIdx.x & (lanes - 1);
  Acc sum = {};
  if (element < end) {
    for (int split = lane; split < splits; split += lanes) sum = sum + partials[element * splits + split];
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2) sum = sum + from_lane_xor(sum, distance);
  if (lane == 0 && element < end) store(element, sum);
}

template <typename Acc, typename Out>
__global__ void sum_partials(const Acc* __restrict__ partials, Out* __restrict__ result, Int64 elements,
                             int splits, int lanes) {
  add_shares(partials, 0, elements, splits, lanes, [&](Int64 i, Acc sum) { result[i] = convert<Out>(sum); });
}

// The same for two results, whose shares lie one after the other. Either may be null.
template <typename Acc, typename First, typename Second>
__global__ void sum_two_partials(const Acc* __restrict__ partials, First* first, Second* second,
                                 Int64 first_size, Int64 second_size, int splits, int lanes) {
  const Int64 begin = first ? 0 : first_size, end = second ? first_size + second_size : first_size;
  add_shares(partials, begin, end, splits, lanes, [&](Int64 i, Acc sum) {
    if (i < first_size) {
      first[i] = convert<First>(sum);
    } else {
      second[i - first_size] = convert<Second>(sum);
    }
  });
}

// The same for a GEMM, whose splits each leave a whole dw. The warps of a block take them in turns.
template <typename Out, int kVector>
__global__ void sum_splits(const float* __restrict__ partials, Out* __restrict__ dw, int vectors,
                           int splits) {
  using Sums = Bundle<float, kVector>;
  __shared__ Sums shares[kWarpSize][kWarpSize];
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  Sums sums = {};
  if (index < vectors) {
#pragma unroll 8
    for (int split = threadIdx.y; split < splits; split += blockDim.y) {
      const Sums share = reinterpret_cast<const Sums*>(partials)[split * vectors + index];
      sums = sums + share;
    }
  }
  if (blockDim.y > 1) {
    shares[threadIdx.y][threadIdx.x] = sums;
    __syncthreads();  // Every warp's share is there.
    if (threadIdx.y > 0) return;
    for (int warp = 1; warp < blockDim.y; ++warp) sums = sums + shares[warp][threadIdx.x];
  }
  if (index < vectors)
    reinterpret_cast<Bundle<Out, kVector>*>(dw)[index] = convert<Bundle<Out, kVector>>(sums);
}
