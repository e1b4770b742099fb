// Both passes of a separable 2D filter in one kernel, which reads the image once and writes it once.
//
// A block owns a strip of columns and walks down it, a slab of 16 rows at a time (8 in float64).
//
//      thread  0 1 2 3 ...                           1. Each thread keeps its own column's latest slabs in a
//            +---------------------+------+             ring in shared memory, and filters down them.
//     oldest | seg 0 | seg 1 | ... | halo |          2. The results replace the oldest slab, which is done
//            +---------------------+------+             with. Each thread takes a segment of one of its rows,
//            |                            |             and filters across it.
//     newest |                            |          3. Those results go through the same slab, so that each
//            +----------------------------+             thread stores a column and a warp's stores coalesce.
//
// The next slab is on its way to registers meanwhile. Down comes before across, as in SciPy, whose integer
// results depend on the order. With kChannels interleaved channels, as in RGB, a column is one channel of a
// pixel, and the taps across lie kChannels columns apart.
//
// With kIsDeep, a third pass through the depth of a volume comes first, as each slab is read. That reads
// every plane once for each tap, mostly from the L2 cache, so it beats a launch of its own only for a few
// taps.
#include "image.cuh"
#include "slide.cuh"

template <typename Acc, typename Index>
struct Strips {
  Axis<Index> outer, inner, depth, rows, columns, channels;
  Divisor across, down, deep, inners;  // the counts of blocks
  int width, height;                   // a block's results: columns of single channels, and rows
  Acc constant, scale_deep, scale_down;
  Finish<Acc> finish;
};

// A column's part of a slab. The spare value keeps the lanes in different banks, both down and across.
template <typename Acc>
constexpr int kPitch = kChunk<Acc> + 1;

// The cursor down one column of the ring. It moves a slab at a time.
template <typename Acc>
struct Ring {
  Acc* memory;
  int place, slab, end;

  __device__ __forceinline__ Acc& operator[](int row) const { return memory[place + row]; }
  __device__ __forceinline__ void advance(int = 0) {
    place += slab;
    if (place >= end) place -= end;
  }
};

// A pass's result as the next pass reads it. SciPy stores it in y, so an integer result is cut here too.
template <typename Out, typename Acc>
__device__ __forceinline__ Acc between_passes(Acc value) {
  if constexpr (kIsInteger<Out>) return convert<Acc>(narrow<Out>(value));
  return value;
}

// Filters a slab's column through the depth. `last` is what the last tap reads, and was fetched ahead.
template <typename Out, typename In, typename W, typename Acc, int kRows, typename Index>
__device__ __forceinline__ void filter_deep(Acc (&sums)[kRows], const In* x, const W* w, Index plane,
                                            Index top, const Fetched<In, Acc, kRows>& last,
                                            const Strips<Acc, Index>& p) {
#pragma unroll
  for (Acc& sum : sums) sum = {};
  for (int tap = 0; tap < p.depth.taps; ++tap) {
    const Index source = source_along<Index>(p.depth, plane - p.depth.low + tap);
    const Acc weight = weight_at<Acc>(w, tap * p.depth.w_stride);
    Fetched<In, Acc, kRows> slab = last;
    if (source < 0) {
      slab.constants = ~0u;
    } else if (tap + 1 < p.depth.taps) {
      slab.fetch(x + source * p.depth.x_stride, p.rows, top);
    }
    Acc values[kRows];
    slab.unpack(values, p.constant);
    add_tap<false>(sums, values, weight);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    sums[i] = last.constants >> i & 1 ? p.constant : between_passes<Out>(sums[i] * p.scale_deep);
  }
}

template <typename In, typename W, typename Acc, typename Out, int kChannels, bool kIsDeep, bool kCombines,
          typename Index>
__global__ void __launch_bounds__(384, sizeof(Acc) == 4 ? 2 : 1)
    separable_fused(const In* __restrict__ x, const W* __restrict__ w_deep, const W* __restrict__ w_down,
                    const W* __restrict__ w_across, Out* y, const __grid_constant__ Strips<Acc, Index> p) {
  constexpr int kRows = kChunk<Acc>;
  extern __shared__ __align__(16) unsigned char shared[];
  auto* filter_down = reinterpret_cast<Weights<Acc>*>(shared);
  auto* filter_across = filter_down + groups_for<Acc>(p.rows.taps);
  Acc* slabs = reinterpret_cast<Acc*>(filter_across + groups_for<Acc>(p.columns.taps));

  const int thread = threadIdx.x;
  unsigned block = blockIdx.x;
  const Index left = static_cast<Index>(peel(block, p.across)) * (p.width / kChannels);
  const Index top = static_cast<Index>(peel(block, p.down)) * p.height;
  const Index plane = peel(block, p.deep), inner = peel(block, p.inners), outer = block;
  const Index pixel = left + thread / kChannels, channel = thread % kChannels;
  const Index source = source_along(p.columns, pixel - p.columns.low);
  x += outer * p.outer.x_stride + inner * p.inner.x_stride + max(source, Index{0}) * p.columns.x_stride +
       channel * p.channels.x_stride;
  y += outer * p.outer.y_stride + inner * p.inner.y_stride + plane * p.depth.y_stride +
       channel * p.channels.y_stride;
  const Index last_plane = kIsDeep ? source_along<Index>(p.depth, plane - p.depth.low + p.depth.taps - 1) : 0;
  const In* column = x + max(last_plane, Index{0}) * p.depth.x_stride;

  Fetched<In, Acc, kRows> ahead;
  ahead.fetch(column, p.rows, top - p.rows.low);
  stage_filters(filter_down, 1, p.rows.taps,
                [&](int, int tap) { return weight_at<Acc>(w_down, tap * p.rows.w_stride); });
  stage_filters(filter_across, 1, p.columns.taps,
                [&](int, int tap) { return weight_at<Acc>(w_across, tap * p.columns.w_stride); });
  __syncthreads();  // The filters are in.

  const int lag = (p.rows.taps + kRows - 2) / kRows, slab = blockDim.x * kPitch<Acc>;
  const int height = min(static_cast<Index>(p.height), p.rows.size - top);
  Ring<Acc> ring = {slabs, thread * kPitch<Acc>, slab, (lag + 1) * slab};
  // From this thread's column to its segment.
  const int segment = thread / kRows;
  const int to_segment =
      (segment / kChannels * kRows * kChannels + segment % kChannels - thread) * kPitch<Acc> + thread % kRows;

  for (int row = -lag * kRows; row < height; row += kRows) {
    Acc sums[kRows];
    const Index newest = top - p.rows.low + row + lag * kRows;
    if constexpr (kIsDeep) {
      filter_deep<Out>(sums, x, w_deep, plane, newest, ahead, p);
    } else {
      ahead.unpack(sums, p.constant);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) ring[i] = sums[i];
    ring.advance();  // From the newest slab to the oldest.
    if (row + kRows < height) ahead.fetch(column, p.rows, newest + kRows);
    if (row < 0) continue;

#pragma unroll
    for (Acc& sum : sums) sum = {};
    slide(sums, filter_down, ring, p.rows.taps);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      ring[i] = source < 0 ? p.constant : between_passes<Out>(sums[i] * p.scale_down);
      sums[i] = {};
    }
    __syncthreads();  // Every column of the slab is filtered down.

    constexpr int kStride = kChannels * kPitch<Acc>;
    const bool has_segment = thread < p.width;
    if (has_segment) slide(sums, filter_across, Spaced<Acc, kStride>{&ring[to_segment]}, p.columns.taps);
    __syncthreads();  // Nobody reads the slab any more.
    if (has_segment) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) ring[to_segment + i * kStride] = sums[i];
    }
    __syncthreads();  // The slab holds the results.

    if (has_segment && pixel < p.columns.size) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums[i] = ring[i];
      p.finish.template store_run<kCombines>(y + (top + row) * p.rows.y_stride + pixel * p.columns.y_stride,
                                             p.rows.y_stride, sums, static_cast<Index>(height - row));
    }
  }
}
