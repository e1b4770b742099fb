// How the kernels read and write an image: any strides, any dtype, and the padding without a padded copy.
#pragma once

#include "numeric.cuh"
#include "padding.cuh"
#include "ptx.cuh"

// One axis of x and y, with the filter along it. Strides count elements.
template <typename Index>
struct Axis {
  Index size, x_stride, y_stride, w_stride;
  Index low;  // how far the first tap lies before its result
  int taps, mode;
};

// The rare case stays out of line, as it holds two divisions.
template <typename Index>
__device__ __noinline__ Index source_outside(Index position, Index size, int mode) {
  // Most filters reach less than the axis is long, and then the usual mode needs no division.
  const Index mirrored = position < 0 ? -1 - position : 2 * size - 1 - position;
  return mode == kSymmetric && within(mirrored, size) ? mirrored : source_of<Index>(position, size, mode);
}

// The element that a position reads, or -1 for the constant.
template <typename Index>
__device__ __forceinline__ Index source_along(const Axis<Index>& axis, Index position) {
  return within(position, axis.size) ? position : source_outside(position, axis.size, axis.mode);
}

// Some rows of one column, on their way from global memory. They are converted only when they are used, so
// the thread does not wait for them until then.
template <typename In, typename Acc, int kRows>
struct Fetched {
  In raw[kRows];
  unsigned constants;  // a bit for each row that is padding

  // A whole warp calls this with the same `top`. At a border, lane i works out row i for all of them.
  template <typename Index>
  __device__ __forceinline__ void fetch(const In* column, const Axis<Index>& rows, Index top) {
    if (top >= 0 && top + kRows <= rows.size) {
      constants = 0;
      column = opaque(column + top * rows.x_stride);
#pragma unroll
      for (int i = 0; i < kRows; ++i) raw[i] = column[i * rows.x_stride];
    } else {
      const Index source = source_along<Index>(rows, top + threadIdx.x % kRows);
      const Index offset = max(source, Index{0}) * rows.x_stride;
      constants = __ballot_sync(~0u, source < 0);
#pragma unroll
      for (int i = 0; i < kRows; ++i) raw[i] = opaque(column)[__shfl_sync(~0u, offset, i)];
    }
  }

  __device__ __forceinline__ void unpack(Acc (&values)[kRows], Acc constant) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) values[i] = convert<Acc>(raw[i]);
    if (!constants) return;
#pragma unroll
    for (int i = 0; i < kRows; ++i) values[i] = constants >> i & 1 ? constant : values[i];
  }
};

template <typename T>
constexpr bool kIsInteger = !kIsHalf<T> && !kSame<T, float> && !kSame<T, double>;

// As SciPy converts: an integer is cut towards zero, and wraps around where a GPU's own cast would saturate.
template <typename Out, typename Acc>
__device__ __forceinline__ Out narrow(Acc value) {
  if constexpr (!kIsInteger<Out>) {
    return convert<Out>(value);
  } else if constexpr (sizeof(Out) < sizeof(int)) {
    return static_cast<Out>(static_cast<int>(value));
  } else {
    if (kSame<Out, unsigned long long> && value >= 0) return static_cast<Out>(value);
    return static_cast<Out>(static_cast<Int64>(value));
  }
}

// What becomes of a sum. A Laplacian adds its terms up in y, and a gradient's magnitude their squares, so
// neither needs an array for each term.
template <typename Acc>
struct Finish {
  Acc scale;
  int squares, adds, takes_root;

  template <typename Out>
  __device__ __forceinline__ Out combine(Acc sum, Out previous) const {
    if constexpr (kIsInteger<Out>) {
      auto term = static_cast<unsigned long long>(narrow<Out>(sum));
      if (squares) term *= term;
      const Out total = static_cast<Out>(term + static_cast<unsigned long long>(previous));
      return takes_root ? narrow<Out>(sqrt(max(static_cast<Acc>(total), Acc{}))) : total;
    } else {
      const Acc total = (squares ? sum * sum : sum) + convert<Acc>(previous);
      return convert<Out>(takes_root ? sqrt(total) : total);
    }
  }

  // Stores the first `count` of a run of results that lie `stride` apart.
  template <bool kCombines, typename Index, typename Out, int kRun>
  __device__ __forceinline__ void store_run(Out* y, Index stride, const Acc (&sums)[kRun],
                                            Index count) const {
    y = opaque(y);
    Out results[kRun];
    if constexpr (kCombines) {  // All loads come before any store, so that they wait together.
#pragma unroll
      for (int i = 0; i < kRun; ++i) results[i] = adds && i < count ? y[i * stride] : convert<Out>(Acc{});
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      results[i] = kCombines ? combine(sums[i] * scale, results[i]) : narrow<Out>(sums[i] * scale);
    }
    if (count >= kRun) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) y[i * stride] = results[i];
    } else {
#pragma unroll
      for (int i = 0; i < kRun - 1; ++i) {
        if (i >= count) break;
        y[i * stride] = results[i];
      }
    }
  }
};
