// Convolution as a matrix product on tensor cores, with every array read and written where it lies.
//
// implicit_gemm.cu needs channels that are whole, aligned vectors, and pays for copies to get them. This
// kernel takes three matrices with any strides (matrices.cuh), and knows nothing else about convolution. Its
// tiles come in many shapes, as its layers are often narrow and limited by memory. The result's columns are
// the direction in which it runs through memory: pixels if it is channels-first, and channels otherwise.
//
// A block's warps share a tile in three directions. Those that lie *deep* behind each other take different
// terms of the same sums, which keeps a small problem's few tiles busy. So do the blocks of a cluster, on
// Hopper. Their sums are added in a fixed order.
//
//     operand.cuh    from global memory to shared memory
//     products.cuh   the tile, and one step of its product
//     result.cuh     the sums of the warps and blocks, and the epilogue
#include "products.cuh"
#include "result.cuh"

struct StridedProblem {
  Divisor tiles[2];  // along the side that has fewer, which neighbouring blocks take, and along the other
  Divisor groups;
  int has_fewer_rows;
  int terms_per_block;
  int split_stride;          // from one split's result to the next
  int b_start, edges_start;  // in shared memory, which begins with a's ring. The sums replace both rings.
  int store_vector;  // It counts if the result's Access has 0, so that one kernel serves images of any width.
  int has_channels_in_rows;
  Divisor channel_step, channels;  // Row or column n of the result is channel n / channel_step % channels.
  Matrix a, b, result;
};

// Runs all steps from the term `first` to `end`. Copies are kStages - 1 steps ahead of the products, and
// loads into registers are one. `meanwhile()` runs while the first of them are on their way.
template <typename T, int kParts, typename Tile, typename A, typename B, typename Meanwhile>
__device__ __forceinline__ void multiply_tile(typename Tile::Sums& sums, A& a, B& b, int first, int end,
                                              Meanwhile meanwhile) {
  constexpr bool kCopies = A::kIsAsync || B::kIsAsync, kLoads = !A::kIsAsync || !B::kIsAsync;
  const auto following = [](int stage) { return stage + 1 == Tile::kStages ? 0 : stage + 1; };
  int next_copy = first, filling = 0, copied = 0, loaded = 0;
  const auto copy = [&] {
    if (next_copy < end) {
      if constexpr (A::kIsAsync) a.request(next_copy, filling);
      if constexpr (B::kIsAsync) b.request(next_copy, filling);
    }
    commit_copies();  // An empty group keeps the count right.
    next_copy += Tile::kDepth, filling = following(filling);
  };
  const auto load = [&](int term) {
    if constexpr (!A::kIsAsync) a.request(term, 0);
    if constexpr (!B::kIsAsync) b.request(term, 0);
  };
  // The next step's registers are deposited during the second half of this one's products. wgmma needs no
  // help from the threads, so they go straight on to load the step after that.
  const auto step = [&](int next, bool has_next) {
    if (!Tile::kUsesWgmma && has_next) load(next);
    if (kCopies) wait_for_copies<Tile::kStages - 2>();
    const auto prepare_next = [&](int share, int shares) {
      if (!has_next) return;
      if (kCopies && share == 0) copy();
      a.deposit(loaded ^ 1, share - shares / 2, shares - shares / 2);
      b.deposit(loaded ^ 1, share - shares / 2, shares - shares / 2);
      if (Tile::kUsesWgmma && next + Tile::kDepth < end) load(next + Tile::kDepth);
    };
    multiply_step<T, kParts, Tile>(sums, a, A::kIsAsync ? copied : loaded, b, B::kIsAsync ? copied : loaded,
                                   prepare_next);
    copied = following(copied), loaded ^= 1;
  };

  load(first);
#pragma unroll 1
  for (int stage = 0; kCopies && stage < Tile::kStages - 1; ++stage) copy();
  meanwhile();
  a.deposit(0), b.deposit(0);
  if (Tile::kUsesWgmma && first + Tile::kDepth < end) load(first + Tile::kDepth);
#pragma unroll 1
  for (int next = first + Tile::kDepth; next < end + (kLoads ? 0 : Tile::kDepth); next += Tile::kDepth)
    step(next, true);
  if constexpr (kLoads) step(end, false);
}

// One sum from its definition. A part of an Inf is a NaN, and so is an Inf times a tap that does not exist.
template <typename A, typename B, typename T>
__device__ __forceinline__ float plain_sum(const T* a, const T* b, const StridedProblem& g, int row,
                                           int column, int first, int end) {
  const Spot left = g.a.outer.spot<A::kOuterDigits>(row), right = g.b.outer.spot<B::kOuterDigits>(column);
  float sum = 0;
#pragma unroll 1
  for (int term = first; term < end && sum == sum; ++term) {
    const Spot i = g.a.inner.spot<A::kInnerDigits>(term), j = g.b.inner.spot<B::kInnerDigits>(term);
    if (g.a.bounds.hold(left.positions + i.positions) && g.b.bounds.hold(right.positions + j.positions))
      sum += convert<float>(a[left.offset + i.offset]) * convert<float>(b[right.offset + j.offset]);
  }
  return sum;
}

// Works out kCount rows or columns of the result from `first` on, with their bias if they are its channels.
template <int kCount, int kThreads, int kDigits, typename T>
__device__ __forceinline__ void find_edges(Edge* edges, const Index& index, unsigned first, bool has_bias,
                                           int group, const Epilogue<T>& epilogue, const StridedProblem& g) {
#pragma unroll
  for (int round = 0; round < kCount; round += kThreads) {
    const unsigned i = round + threadIdx.x;
    Edge edge = {index.spot<kDigits>(first + i), 0};
    if (has_bias) {
      unsigned rest = g.channel_step.divide(first + i);
      edge.bias = epilogue.start(group * g.channels.value + peel(rest, g.channels));
    }
    if (i < kCount) edges[i] = edge;
  }
}

// A, B and C are the Access of the two operands and of the result.
template <typename T, typename Out, int kParts, typename Tile, typename A, typename B, typename C>
__device__ __forceinline__ void run_tile(const T* a, const T* b, Out* result, const Epilogue<T>& epilogue,
                                         const StridedProblem& g) {
  extern __shared__ __align__(1024) char shared[];
  Edge* const edges = reinterpret_cast<Edge*>(shared + g.edges_start);

  unsigned split = blockIdx.x / Tile::kCluster;
  const int minor = peel(split, g.tiles[0]), major = peel(split, g.tiles[1]), group = peel(split, g.groups);
  const int top = (g.has_fewer_rows ? minor : major) * Tile::kRows;
  const int left = (g.has_fewer_rows ? major : minor) * Tile::kColumns;
  const int first = (split * Tile::kCluster + blockIdx.x % Tile::kCluster) * g.terms_per_block;
  // A cluster's last blocks may have no terms. They take one step all the same, to fill both rings with
  // zeros.
  const int end = first + max(min(g.terms_per_block, static_cast<int>(g.a.inner.count) - first), 1);
  a += group * g.a.group_stride, b += group * g.b.group_stride;

  Operand<T, kParts, Tile, Tile::kRows, A> rows(a, g.a, shared, top);
  Operand<T, kParts, Tile, Tile::kColumns, B> columns(b, g.b, shared + g.b_start, left);
  typename Tile::Sums sums = {};
  multiply_tile<T, kParts, Tile>(sums, rows, columns, first, end, [&] {
    find_edges<Tile::kRows, Tile::kThreads, C::kOuterDigits>(
        edges, g.result.outer, top, epilogue.bias && g.has_channels_in_rows, group, epilogue, g);
    find_edges<Tile::kColumns, Tile::kThreads, C::kInnerDigits>(edges + Tile::kRows, g.result.inner, left,
                                                                epilogue.bias && !g.has_channels_in_rows,
                                                                group, epilogue, g);
  });

  const Layers<Tile> layers = {reinterpret_cast<float*>(shared)};
  __syncthreads();  // Every warp has read the last step, before the sums replace it.
  const float total = layers.template fill<kParts>(sums);
  constexpr bool kMends = kParts > 1 || (A::kGuarded && B::kGuarded);
  const bool mends = kMends && __syncthreads_or(!isfinite(total));
  if (mends)
    layers.mend(
        [&](int row, int column) { return plain_sum<A, B>(a, b, g, top + row, left + column, first, end); });
  if (!kMends || mends || Tile::kCluster > 1) sync_cluster<Tile::kCluster>();  // All sums are there.
  const int start = group * g.result.group_stride + split * g.split_stride;
  constexpr int kWidest = 16 / (sizeof(T) > sizeof(Out) ? sizeof(T) : sizeof(Out));
  if constexpr (C::kVector > 0) {
    store_tile<C::kVector>(layers, edges, g.result.bounds, result, start, epilogue);
  } else if (g.store_vector == 1) {
    store_tile<1>(layers, edges, g.result.bounds, result, start, epilogue);
  } else if (kWidest == 4 || g.store_vector == 4) {
    store_tile<4>(layers, edges, g.result.bounds, result, start, epilogue);
  } else {
    store_tile<kWidest>(layers, edges, g.result.bounds, result, start, epilogue);
  }
  leave_cluster<Tile::kCluster>();
}

template <typename T, typename Out, int kParts, typename Tile, typename A, typename B, typename C>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocks)
    strided_gemm(const T* __restrict__ a, const T* __restrict__ b, Out* result, const void* bias,
                 const void* residual, void* slopes, EpilogueFlags flags,
                 const __grid_constant__ StridedProblem g) {
  run_tile<T, Out, kParts, Tile, A, B, C>(a, b, result, {bias, residual, slopes, flags}, g);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <typename T, typename Out, int kParts, typename Tile, typename A, typename B, typename C>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocks) __cluster_dims__(Tile::kCluster, 1, 1)
    strided_gemm_in_clusters(const T* __restrict__ a, const T* __restrict__ b, Out* result, const void* bias,
                             const void* residual, void* slopes, EpilogueFlags flags,
                             const __grid_constant__ StridedProblem g) {
  run_tile<T, Out, kParts, Tile, A, B, C>(a, b, result, {bias, residual, slopes, flags}, g);
}
#endif
