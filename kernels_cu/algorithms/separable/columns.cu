// A 1D filter along an axis that is not the contiguous one, such as the depth of a volume.
//
// A thread computes a run of 16 results down one column (8 in float64), and a warp's lanes take neighbouring
// columns, so every load and store coalesces as it is. The values need no shared memory: runs that follow
// each other are computed at the same time, and find each other's rows in the cache.
#include "image.cuh"
#include "slide.cuh"

template <typename Acc, typename Index>
struct Columns {
  Axis<Index> outer, inner, rows;  // a column is one place along `outer` and `inner`
  Divisor down;                    // the count of blocks along the rows
  Acc constant;
  Finish<Acc> finish;
};

// The cursor down a column in global memory. It fetches a chunk ahead of the one that it hands out.
template <typename In, typename Acc, typename Index>
struct Stream {
  const In* column;
  const Columns<Acc, Index>& p;
  Index top, end;
  Fetched<In, Acc, kChunk<Acc>> ahead;
  Acc values[kChunk<Acc>];

  __device__ __forceinline__ void fetch() {
    if (top < end) ahead.fetch(column, p.rows, top);
    top += kChunk<Acc>;
  }
  __device__ __forceinline__ Acc operator[](int row) const { return values[row]; }
  __device__ __forceinline__ void advance(int = 0) {
    ahead.unpack(values, p.constant);
    fetch();
  }
};

template <typename In, typename W, typename Acc, typename Out, bool kCombines, typename Index>
__global__ void __launch_bounds__(128, sizeof(Acc) == 4 ? 6 : 5)
    separable_columns(const In* __restrict__ x, const W* __restrict__ w, Out* y,
                      const __grid_constant__ Columns<Acc, Index> p) {
  constexpr int kRun = kChunk<Acc>;
  extern __shared__ __align__(16) unsigned char shared[];
  auto* filter = reinterpret_cast<Weights<Acc>*>(shared);

  unsigned block = blockIdx.x;
  const Index top = (static_cast<Index>(peel(block, p.down)) * blockDim.y + threadIdx.y) * kRun;
  const Index column = static_cast<Index>(block) * blockDim.x + threadIdx.x,
              count = p.outer.size * p.inner.size;
  // A lane beyond the last column repeats it, because its warp needs all lanes to fetch.
  Index outer = min(column, count - 1);
  const Index inner = peel(outer, p.inner.size), first = top - p.rows.low;

  Stream<In, Acc, Index> stream = {x + outer * p.outer.x_stride + inner * p.inner.x_stride, p, first,
                                   first + kRun + p.rows.taps - 1};
  stream.fetch();
  stage_filters(filter, 1, p.rows.taps,
                [&](int, int tap) { return weight_at<Acc>(w, tap * p.rows.w_stride); });
  stream.advance();
  __syncthreads();  // The filter is in.
  if (top >= p.rows.size) return;

  Acc sums[kRun] = {};
  slide(sums, filter, stream, p.rows.taps);
  if (column >= count) return;
  y += outer * p.outer.y_stride + inner * p.inner.y_stride + top * p.rows.y_stride;
  p.finish.template store_run<kCombines>(y, p.rows.y_stride, sums, p.rows.size - top);
}
