// A 1D filter along the contiguous axis, or a sum of them: a dense filter is one for each of its rows.
//
// A block copies a tile and its halo to shared memory, where the padding and the dtype are dealt with once.
// A thread then slides each row of the filter over its own run of 17 results (9 in float64).
//
//            +----------+----------+-----+------+     The run is odd so that neighbouring lanes, which read
//     row 0  | thread 0 | thread 1 | ... | halo |     a run apart, use different banks.
//     row 1  | thread 8 | thread 9 | ... |      |
//            | ...                       |      |     A 3D filter takes its planes one after the other,
//            +---------------------------+      |     each with a new tile. The results leave through
//            | halo                             |     shared memory too, so that the stores coalesce.
//            +----------------------------------+
//
// With kChannels interleaved channels, a column is one channel of a pixel, as in fused.cu.
#include "async_copy.cuh"
#include "image.cuh"
#include "slide.cuh"

// A rectangle of the tile, cut into patches. A thread moves one patch at a time.
struct Patches {
  Divisor across;
  int count, rows, columns;
};

template <typename Acc, typename Index>
struct Tiles {
  Axis<Index> outer, inner, depth, rows, columns, channels;
  Divisor across, down, deep, inners;  // the counts of blocks
  Divisor row_threads;
  Patches loaded, stored;
  int pitch;
  Acc constant;
  Finish<Acc> finish;
};

constexpr int kPatch = 8;

// A patch is 8 rows of one column, which share the work of finding it. In a tile of fewer rows, it is 8
// columns of one row. Either way, neighbouring lanes take neighbouring columns.
template <bool kIsFlat>
struct Patch {
  int top, left, step;

  __device__ __forceinline__ Patch(unsigned index, const Patches& patches) : step(patches.across.value) {
    left = peel(index, patches.across);
    top = kIsFlat ? index : index * kPatch;
  }
  __device__ __forceinline__ int row(int i) const { return kIsFlat ? top : top + i; }
  __device__ __forceinline__ int column(int i) const { return kIsFlat ? left + i * step : left; }
  __device__ __forceinline__ bool has(int i, int rows, int columns) const {
    return row(i) < rows && column(i) < columns;
  }
};

// `sources` has the row of x that each row of the tile reads. A null `x` is a plane of padding.
template <int kChannels, bool kIsFlat, typename In, typename Acc, typename Index>
__device__ __forceinline__ void load_tile(Acc* tile, const In* x, const Index* sources, Index left,
                                          const Tiles<Acc, Index>& p) {
  for (int index = threadIdx.x; index < p.loaded.count; index += blockDim.x) {
    const Patch<kIsFlat> patch(index, p.loaded);
    Index pixel = 0, offset = 0;
    In raw[kPatch] = {};
    bool is_inside[kPatch] = {};
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      if (kIsFlat || i == 0) {
        pixel = x ? source_along<Index>(p.columns, left - p.columns.low + patch.column(i) / kChannels) : -1;
        offset = pixel * p.columns.x_stride + patch.column(i) % kChannels * p.channels.x_stride;
      }
      if (!patch.has(i, p.loaded.rows, p.loaded.columns)) continue;
      const Index row = sources[patch.row(i)];
      Acc* place = tile + patch.row(i) * p.pitch + patch.column(i);
      is_inside[i] = (row | pixel) >= 0;
      if (!is_inside[i]) {
        *place = p.constant;
      } else if constexpr (kSame<In, Acc>) {
        copy_async<sizeof(Acc)>(place, x + (offset + row * p.rows.x_stride));
      } else {
        raw[i] = x[offset + row * p.rows.x_stride];
      }
    }
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      if (!kSame<In, Acc> && is_inside[i]) tile[patch.row(i) * p.pitch + patch.column(i)] = convert<Acc>(raw[i]);
    }
  }
  commit_copies();
}

template <int kChannels, bool kIsFlat, bool kCombines, typename Out, typename Acc, typename Index>
__device__ __forceinline__ void store_tile(const Acc* tile, Out* y, int rows, int columns,
                                           const Tiles<Acc, Index>& p) {
  for (int index = threadIdx.x; index < p.stored.count; index += blockDim.x) {
    const Patch<kIsFlat> patch(index, p.stored);
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      if (!patch.has(i, rows, columns)) break;
      const int row = patch.row(i), column = patch.column(i);
      const Index offset = row * p.rows.y_stride + column / kChannels * p.columns.y_stride +
                           column % kChannels * p.channels.y_stride;
      p.finish.template store<kCombines>(y + offset, tile[row * p.pitch + column]);
    }
  }
}

// A dense filter has kTail, the taps of its last chunk, compiled in. For a 1D filter it is -1.
template <typename In, typename W, typename Acc, typename Out, int kChannels, bool kIsFlat, int kTail,
          bool kSkipsZeros, bool kCombines, typename Index, int kMin = 4>
__global__ void __launch_bounds__(256, kMin)
    separable_rows(const In* __restrict__ x, const W* __restrict__ w, Out* y,
                   const __grid_constant__ Tiles<Acc, Index> p) {
  constexpr int kRun = kChunk<Acc> + 1;
  extern __shared__ __align__(16) unsigned char shared[];
  const int groups = groups_for<Acc>(p.columns.taps);
  auto* filters = reinterpret_cast<Weights<Acc>*>(shared);
  Index* sources = reinterpret_cast<Index*>(filters + p.rows.taps * groups);
  Acc* tile = reinterpret_cast<Acc*>(sources + (p.loaded.rows + 1) / 2 * 2);

  unsigned block = blockIdx.x;
  const Index left = static_cast<Index>(peel(block, p.across)) * (p.stored.columns / kChannels);
  const Index top = static_cast<Index>(peel(block, p.down)) * p.stored.rows;
  const Index plane = peel(block, p.deep), inner = peel(block, p.inners), outer = block;
  x += outer * p.outer.x_stride + inner * p.inner.x_stride;
  y += outer * p.outer.y_stride + inner * p.inner.y_stride + plane * p.depth.y_stride + top * p.rows.y_stride +
       left * p.columns.y_stride;
  const int rows = min(static_cast<Index>(p.stored.rows), p.rows.size - top);
  const int columns = min(static_cast<Index>(p.stored.columns / kChannels), p.columns.size - left) * kChannels;

  unsigned row = threadIdx.x;
  const int run = peel(row, p.row_threads), column = run / kChannels * kRun * kChannels + run % kChannels;
  const bool has_run = static_cast<int>(row) < rows && column < columns;
  Acc* own = tile + row * p.pitch + column;
  for (int i = threadIdx.x; i < p.loaded.rows; i += blockDim.x) {
    sources[i] = source_along<Index>(p.rows, top - p.rows.low + i);
  }

  Acc sums[kRun] = {};
  const int tail = kTail < 0 ? (p.columns.taps - 1) % kChunk<Acc> : kTail;
  for (int tap = 0; tap < p.depth.taps; ++tap) {
    __syncthreads();  // The sources are in, and nobody reads the last plane any more.
    const Index source = source_along<Index>(p.depth, plane - p.depth.low + tap);
    load_tile<kChannels, kIsFlat>(tile, source < 0 ? nullptr : x + source * p.depth.x_stride, sources, left, p);
    stage_filters(filters, p.rows.taps, p.columns.taps, [&](int down, int across) {
      return w[tap * p.depth.w_stride + down * p.rows.w_stride + across * p.columns.w_stride];
    });
    wait_for_copies<0>();
    __syncthreads();  // The tile and the filters are in.
    if (!has_run) continue;
#pragma unroll 1
    for (int down = 0; down < p.rows.taps; ++down) {
      const Spaced<Acc, kChannels> values = {own + down * p.pitch};
      slide<kSkipsZeros>(sums, filters + down * groups, values, p.columns.taps, tail);
    }
  }

  __syncthreads();  // Nobody reads the tile any more.
  if (has_run) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) own[i * kChannels] = sums[i];
  }
  __syncthreads();  // The tile holds the results.
  store_tile<kChannels, kIsFlat, kCombines>(tile, y, rows, columns, p);
}
