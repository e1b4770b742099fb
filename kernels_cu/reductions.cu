// Long sums without atomics: the bias gradient, and the last stage of every sum that is split over blocks.
#include "axes.cuh"
#include "reduce.cuh"

// One warp for each element adds up that element's shares.
template <typename Acc, typename Out>
__global__ void sum_partials(const Acc* __restrict__ partials, Out* __restrict__ result, Int64 elements,
                             int splits) {
  const Int64 element = global_thread<Int64>() / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  if (element >= elements) return;
  Acc sum = {};
  for (int split = lane; split < splits; split += kWarpSize) sum = sum + partials[element * splits + split];
  sum = warp_sum(sum);
  if (lane == 0) result[element] = convert<Out>(sum);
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
