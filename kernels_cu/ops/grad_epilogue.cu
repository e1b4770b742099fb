// The epilogue's backward pass, in one read of dy: dz = dy * slope, and the sum of dz, the bias's gradient.
//
// dy is taken as (outer, column, inner), in vectors. With channels first, a column is a channel and the
// vectors run along `inner`. With channels last, a column is a vector of channels, and `inner` has size 1.
#include "activations.cuh"
#include "axes.cuh"
#include "gradient_parts.cuh"
#include "reduce.cuh"

constexpr int kThreads = 256;

struct Sweep {
  Int64 outer, columns, inner;
  Int64 outer_stride, column_stride, inner_stride;  // dy's. The other arrays are dense.
  Int64 outer_step, inner_step;                     // from one of a thread's vectors to its next
  int members;                                      // the neighbouring columns that share a block
};

// Block (columns, split). Sums `finish(vector of dy, slopes, outer * columns + column, inner)` over a column.
template <int kVector, bool kChannelsLast, typename T, typename Out, typename Load, typename Finish>
__device__ __forceinline__ void sum_columns(const T* dy, Accumulator<T>* partials, Out* db, const Sweep& g,
                                            Load load_slopes, Finish finish) {
  using Vector = Bundle<T, kVector>;
  using Sums = Accumulator<Vector>;
  constexpr int kInFlight = sizeof(Vector) < 8 ? 8 : 4;  // It asks for these before it waits for the first.
  const int walker = threadIdx.x / g.members, walkers = blockDim.x / g.members;
  const Int64 column = Int64{blockIdx.x} * g.members + threadIdx.x % g.members;
  Int64 outer = Int64{blockIdx.y} * walkers + walker, inner = kChannelsLast ? 0 : peel(outer, g.inner);
  if (column >= g.columns) outer = g.outer;

  Sums sums = {};
  while (outer < g.outer) {
    Vector vectors[kInFlight];
    decltype(load_slopes(0)) slopes[kInFlight];
    Int64 rows[kInFlight], inners[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      rows[k] = outer < g.outer ? outer * g.columns + column : -1, inners[k] = inner;
      if (outer < g.outer) {
        const Int64 offset = outer * g.outer_stride + column * g.column_stride + inner * g.inner_stride;
        vectors[k] = reinterpret_cast<const Vector*>(dy)[offset];
        slopes[k] = load_slopes(kChannelsLast ? rows[k] : rows[k] * g.inner + inner);
      }
      outer += g.outer_step;
      if (!kChannelsLast && (inner += g.inner_step) >= g.inner) inner -= g.inner, ++outer;
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (rows[k] >= 0) sums = sums + finish(convert<Sums>(vectors[k]), slopes[k], rows[k], inners[k]);
    }
  }
  if (!db) return;

  if constexpr (kChannelsLast) {
    __shared__ Sums shared[kThreads];
    shared[threadIdx.x] = sums;
    for (int half = kThreads / 2; half > 0; half /= 2) {
      if (half >= walkers) continue;
      __syncthreads();  // The last round's sums are written.
      if (walker < half && walker + half < walkers)
        shared[threadIdx.x] = sums = sums + shared[threadIdx.x + half * g.members];
    }
    if (walker > 0 || column >= g.columns) return;
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      store_share(sums.channels[i], column * kVector + i, blockIdx.y, gridDim.y, partials, db);
  } else {
    Accumulator<T> total[1] = {};
#pragma unroll
    for (const auto& sum : sums.channels) total[0] = total[0] + sum;
    block_sums(total, [&](int, Accumulator<T> share) {
      store_share(share, column, blockIdx.y, gridDim.y, partials, db);
    });
  }
}

template <typename T, typename Out, int kVector, bool kChannelsLast>
__global__ void __launch_bounds__(kThreads)
    grad_bias(const T* __restrict__ dy, Accumulator<T>* partials, Out* db, Sweep g) {
  sum_columns<kVector, kChannelsLast>(
      dy, partials, db, g, [](Int64) { return 0; },
      [](Bundle<Accumulator<T>, kVector> dz, int, Int64, Int64) { return dz; });
}

// `rounded` is null, or gets dz in one part as well: the residual's gradient. Without `slopes`, dz is dy.
template <typename T, typename Out, int kVector, bool kChannelsLast, typename Slope, int kParts>
__global__ void __launch_bounds__(kThreads)
    grad_activation(const T* __restrict__ dy, const Slope* __restrict__ slopes, const float* scales,
                    T* __restrict__ dz, T* __restrict__ rounded, Accumulator<T>* partials, Out* db, Sweep g,
                    double leak) {
  using Vector = Bundle<T, kVector>;
  using Slopes = Bundle<Slope, kVector>;
  const Accumulator<T> own_leak = leak;
  const PartScales by = PartScales::from(scales);
  const auto load_slopes = [&](Int64 offset) {
    if (kSame<Slope, bool> && !slopes) return each_channel<kVector>([](int) { return convert<Slope>(1.0f); });
    return reinterpret_cast<const Slopes*>(slopes)[offset];
  };
  const auto finish = [&](Accumulator<Vector> values, Slopes own, Int64 row, Int64 inner) {
    T parts[kVector * kParts];
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      values.channels[i] = times_slope(values.channels[i], own.channels[i], own_leak);
      if constexpr (kParts > 1) {
        split<kParts>(values.channels[i], by, parts + i * kParts);
      } else {
        parts[i] = convert<T>(values.channels[i]);
      }
    }
    const auto part = [&](int p) {
      return each_channel<kVector>([&](int i) { return parts[i * kParts + p]; });
    };
    if (kParts > 1 && rounded)
      reinterpret_cast<Vector*>(rounded)[row * g.inner + inner] = convert<Vector>(values);
    if constexpr (kChannelsLast) {
      constexpr int kStores = kParts % 2 ? kParts : 1, kLength = kVector * kParts / kStores;
#pragma unroll
      for (int k = 0; k < kStores; ++k) {
        reinterpret_cast<Bundle<T, kLength>*>(dz)[row * kStores + k] =
            each_channel<kLength>([&](int i) { return parts[k * kLength + i]; });
      }
    } else {
#pragma unroll
      for (int p = 0; p < kParts; ++p)
        reinterpret_cast<Vector*>(dz)[(row * kParts + p) * g.inner + inner] = part(p);
    }
    return values;
  };
  sum_columns<kVector, kChannelsLast>(dy, partials, db, g, load_slopes, finish);
}
