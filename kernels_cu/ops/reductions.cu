// Long sums without atomics: the bias gradient, and the last stage of every sum that is split over blocks.
#include "axes.cuh"
#include "reduce.cuh"

// Adds up each element's shares, with `lanes` lanes for an element: a power of two, up to a warp.
template <typename Acc, typename Out>
__global__ void sum_partials(const Acc* __restrict__ partials, Out* __restrict__ result, Int64 elements,
                             int splits, int lanes) {
  const Int64 element = global_thread<Int64>() >> __popc(lanes - 1);
  const int lane = threadIdx.x & (lanes - 1);
  Acc sum = {};
  if (element < elements) {
    for (int split = lane; split < splits; split += lanes) sum = sum + partials[element * splits + split];
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2) sum = sum + from_lane_xor(sum, distance);
  if (lane == 0 && element < elements) result[element] = convert<Out>(sum);
}

template <typename Index>
struct ChannelSum {
  Axes<Index> shape, strides;  // of one channel, whose axis has size 1 here
  Index count, splits;
};

// Block (channel, split): its threads stride over the images and positions.
template <typename T, typename Out, typename Index>
__global__ void grad_bias(const T* __restrict__ dy, Accumulator<T>* partials, Out* db, ChannelSum<Index> g) {
  using Acc = Accumulator<T>;
  const Index channel = blockIdx.x, split = blockIdx.y, threads = blockDim.x;
  Acc sum[1] = {};
  for (Index term = split * threads + threadIdx.x; term < g.count; term += g.splits * threads) {
    Axes<Index> at = position_of(term, g.shape);
    at[1] = channel;
    sum[0] = sum[0] + convert<Acc>(dy[offset_of(at, g.strides)]);
  }
  block_sums(sum, [&](int, Acc share) { store_share(share, channel, split, g.splits, partials, db); });
}
