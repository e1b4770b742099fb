// Depthwise convolution with a window that slides through registers.
//
// A depthwise filter does few multiplications for each element, so the aim is to read each element from
// memory once and to spend few instructions on anything but multiplying. A thread owns a patch of rows
// and columns of one channel, and walks along the depth axis. For 3x3x3 with a 2x4 patch:
//
//         source plane d               result planes in registers
//        . . . . . .
//        . # # # # .    --- taps 0 -->   d + 1   just begun
//        . # # # # .    --- taps 1 -->   d
//        . . . . . .    --- taps 2 -->   d - 1   complete: store it, and move the others up
//
// The 24 values of the window feed 216 multiply-adds. Neighbouring threads own neighbouring patches, so
// the rim that they share comes from the L1 cache, and there is no shared memory and no barrier. The
// next plane is already on its way while this one is multiplied.
//
// A 2D problem walks down its rows, as planes of height 1. A 1D problem has a single plane.
#include "epilogue.cuh"
#include "reduce.cuh"
#include "window.cuh"

// Drops the kCount oldest slots, moves the others up, and fills the free ones with `value`.
template <int kCount, typename Acc, int kSlots, int kRows, int kColumns>
__device__ __forceinline__ void shift_slots(Acc (&slots)[kSlots][kRows][kColumns], Acc value) {
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        slots[slot][i][j] = slot + kCount < kSlots ? slots[(slot + kCount) % kSlots][i][j] : value;
      }
    }
  }
}

// ---- The forward pass and the input gradient ----

constexpr int kWalkThreads = 128;

// A small filter is held in registers. A large one is read through the cache at each use.
template <typename T, int kTaps, bool kInRegisters>
struct Filter {
  const T* address;
  Accumulator<T> held[kInRegisters ? kTaps : 1];

  __device__ __forceinline__ explicit Filter(const T* address) : address(address) {
    if constexpr (kInRegisters) {
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) held[tap] = convert<Accumulator<T>>(address[tap]);
    }
  }

  __device__ __forceinline__ Accumulator<T> weight(int filter, int tap) const {
    if constexpr (kInRegisters) return held[tap];
    return convert<Accumulator<T>>(address[filter * kTaps + tap]);
  }

  __device__ __forceinline__ bool is_surely_finite() const {
    if constexpr (!kInRegisters) return false;
    Accumulator<T> total = {};
#pragma unroll
    for (const Accumulator<T>& value : held) total = total + value;
    return is_finite(total);
  }
};

template <typename TileType, typename T, typename Out>
__device__ __forceinline__ void store_patch(typename TileType::template Patch<T>& patch, Out* result,
                                            Int64 plane_offset, const Corner& at, const Volume& volume,
                                            const Epilogue<T>& epilogue) {
  constexpr int kVector = TileType::kResultVector;
#pragma unroll
  for (int i = 0; i < TileType::Rows::kLength; ++i) {
#pragma unroll
    for (int j = 0; j < TileType::Columns::kLength; j += kVector) {
      if (!within(at.row + i, volume.height) || at.column + j >= volume.width) continue;
      const Int64 offset = plane_offset + ((at.row + i) * volume.width + at.column) + j;
      Accumulator<T>* values = &patch[i][j];
      if (epilogue.has_finish()) {
#pragma unroll
        for (int k = 0; k < kVector; ++k) values[k] = epilogue.finish(values[k], offset + k);
      }
      Packed<Out, kVector>::store(result + offset, values);
    }
  }
}

// One thread's walk. `source` is the first of the `filters` channels that add up to this result: more
// than one only in the input gradient of a channel multiplier.
//
// kGuarded leaves out the products with the zeros around the source, for a filter that may hold an Inf.
template <typename TileType, bool kGuarded, typename T, typename Out, typename FilterType>
__device__ __forceinline__ void walk(const Walker<TileType>& walker, const Geometry& g, const T* source,
                                     const FilterType& filter, int filters, Out* result, Int64 result_offset,
                                     const Epilogue<T>& epilogue, Accumulator<T> start) {
  using Walk = typename TileType::Walk;
  using Window = typename TileType::template SourceWindow<T>;

  Window windows[Walk::kReads];
  const auto fetch = [&](int step, int read, int channel) {
    if (!walker.reads(step, read, g.source)) return;
    windows[read].load(source + channel * g.source.size() +
                       walker.source_plane(step, read) * g.source.plane());
  };
#pragma unroll
  for (int read = 0; read < Walk::kReads; ++read) {
    windows[read].place(walker.source, g.source);
    fetch(walker.begin, read, 0);
  }

  typename TileType::template Patch<T> slots[Walk::kSlots];
  shift_slots<Walk::kSlots>(slots, start);

#pragma unroll 1
  for (int step = walker.begin; step < walker.end + Walk::kLag; ++step) {
#pragma unroll 1
    for (int channel = 0; channel < filters; ++channel) {
#pragma unroll
      for (int read = 0; read < Walk::kReads; ++read) {
        typename Window::Values values;
        windows[read].widen(values);
        const bool is_last = channel + 1 == filters;
        fetch(is_last ? step + 1 : step, read, is_last ? 0 : channel + 1);
        if (!walker.reads(step, read, g.source)) continue;
#pragma unroll
        for (int depth_tap = 0; depth_tap < Walk::kTaps; ++depth_tap) {
          if (Walk::read(depth_tap) != read) continue;
          auto& sums = slots[Walk::slot(depth_tap)];
          TileType::for_each_product(depth_tap, [&](int tap, int i, int j, int row, int column) {
            if (kGuarded && !windows[read].holds(row, column)) return;
            sums[i][j] = sums[i][j] + filter.weight(channel, tap) * values[row][column];
          });
        }
      }
    }
#pragma unroll
    for (int slot = 0; slot < Walk::kWrites; ++slot) {
      const int plane = walker.result_plane(step, slot);
      if (step < walker.begin + Walk::kLag || !within(plane, g.result.depth)) continue;
      store_patch<TileType>(slots[slot], result, result_offset + plane * g.result.plane(), walker.result,
                            g.result, epilogue);
    }
    shift_slots<Walk::kWrites>(slots, start);
  }
}

template <typename T, typename Out, typename TileType, bool kFilterInRegisters>
__global__ void __launch_bounds__(kWalkThreads)
    sliding_window_forward(const T* __restrict__ x, const T* __restrict__ w, Out* __restrict__ y,
                           const void* bias, const void* residual, EpilogueFlags flags, Geometry g) {
  const int number = global_thread<int>();
  if (number >= g.walks) return;
  const Walker<TileType> walker(number, g);
  const unsigned channel = walker.volume % g.result_channels;
  const Filter<T, TileType::kTaps, kFilterInRegisters> filter(w + Int64{channel} * TileType::kTaps);
  const Epilogue<T> epilogue = {bias, residual, flags};
  walk<TileType, false>(walker, g, x + walker.volume / g.multiplier * g.source.size(), filter, 1, y,
                        walker.volume * g.result.size(), epilogue, epilogue.start(channel));
}

// The same walk with the transposed index maps. A patch covers whole strides, so each of its results
// knows at compile time which taps reach it, and no tap is tested and thrown away.
template <typename T, typename Out, typename TileType, bool kFilterInRegisters>
__global__ void __launch_bounds__(kWalkThreads)
    sliding_window_grad_input(const T* __restrict__ dy, const T* __restrict__ w, Out* __restrict__ dx,
                              const void* bias, const void* residual, EpilogueFlags flags, Geometry g) {
  const int number = global_thread<int>();
  if (number >= g.walks) return;
  const Walker<TileType> walker(number, g);
  const unsigned channel = walker.volume % g.result_channels;
  const int filters = kFilterInRegisters ? 1 : g.multiplier;
  const Filter<T, TileType::kTaps, kFilterInRegisters> filter(w + Int64{channel} * filters * TileType::kTaps);
  const Epilogue<T> epilogue = {bias, residual, flags};
  const T* source = dy + walker.volume * g.source.size() * filters;
  const Int64 offset = walker.volume * g.result.size();
  // Beyond the ends of dy there are no products at all, so an Inf weight must not make a NaN there.
  if (filter.is_surely_finite()) {
    walk<TileType, false>(walker, g, source, filter, filters, dx, offset, epilogue, epilogue.start(channel));
  } else {
    walk<TileType, true>(walker, g, source, filter, filters, dx, offset, epilogue, epilogue.start(channel));
  }
}

// ---- The weight gradient ----
//
// The forward walk with two roles exchanged: the slots hold patches of dy, and the running sums are the
// taps'. They are reduced in three stages, each in a fixed order and none below float32: in a thread's
// registers, across the block by warp shuffles, and across blocks by the kernel `sum_partials`.
//
// A filter with more taps than a thread has registers is cut into pieces of the tile's size.

struct Pieces {
  Corner taps, count;  // the whole filter's taps, and the pieces along each axis
  int splits;          // blocks for each piece of each filter
};

// A patch of dy that is loaded one step before it is needed.
template <typename TileType, typename T>
using GradientWindow =
    Window<T, PatchAxis<false, 1, 1, 1, TileType::Rows::kLength, 0>,
           PatchAxis<false, 1, 1, 1, TileType::Columns::kLength, 0>, TileType::kResultVector>;

template <typename TileType, typename T>
__device__ __forceinline__ void add_walk(const Walker<TileType>& walker, const Geometry& g, const T* dy,
                                         const T* x, Accumulator<T> (&sums)[TileType::kTaps]) {
  using Walk = typename TileType::Walk;
  using Window = typename TileType::template SourceWindow<T>;

  Window windows[Walk::kReads];
  GradientWindow<TileType, T> newest;
  const auto fetch_x = [&](int step, int read) {
    if (!walker.reads(step, read, g.source)) return;
    windows[read].load(x + walker.source_plane(step, read) * g.source.plane());
  };
  const auto fetch_dy = [&](int step) {
    if (step < walker.end) newest.load(dy + step * g.result.plane());
  };
  newest.place(walker.result, g.result);
  fetch_dy(walker.begin);
#pragma unroll
  for (int read = 0; read < Walk::kReads; ++read) {
    windows[read].place(walker.source, g.source);
    fetch_x(walker.begin, read);
  }

  typename TileType::template Patch<T> slots[Walk::kSlots] = {};

#pragma unroll 1
  for (int step = walker.begin; step < walker.end + Walk::kLag; ++step) {
    shift_slots<1>(slots, Accumulator<T>{});
    newest.widen(slots[Walk::kLag]);
    fetch_dy(step + 1);
#pragma unroll
    for (int read = 0; read < Walk::kReads; ++read) {
      typename Window::Values values;
      windows[read].widen(values);
      fetch_x(step + 1, read);
      if (!walker.reads(step, read, g.source)) continue;
#pragma unroll
      for (int depth_tap = 0; depth_tap < Walk::kTaps; ++depth_tap) {
        // Where there is no dy there is no product: a zero in its place would turn an Inf of x into NaN.
        const int slot = Walk::slot(depth_tap), plane = walker.result_plane(step, slot);
        if (Walk::read(depth_tap) != read || plane < walker.begin || plane >= walker.end) continue;
        TileType::for_each_product(depth_tap, [&](int tap, int i, int j, int row, int column) {
          const bool is_first_vector = i == 0 && j < TileType::kResultVector;  // It always exists.
          if (is_first_vector || newest.holds(i, j)) {
            sums[tap] = sums[tap] + slots[slot][i][j] * values[row][column];
          }
        });
      }
    }
  }
}

// Block (filter, piece, split): its threads stride over the walks of that filter's channel.
template <typename T, typename Out, typename TileType>
__global__ void __launch_bounds__(kMaxReducingWarps* kWarpSize)
    sliding_window_grad_weight(const T* __restrict__ dy, const T* __restrict__ x, Accumulator<T>* partials,
                               Out* dw, Geometry g, Pieces pieces) {
  using Walk = typename TileType::Walk;
  using Rows = typename TileType::Rows;
  using Columns = typename TileType::Columns;

  unsigned filter = blockIdx.x;
  Corner first_tap;
  first_tap.column = peel(filter, pieces.count.column) * Columns::kTaps;
  first_tap.row = peel(filter, pieces.count.row) * Rows::kTaps;
  first_tap.plane = peel(filter, pieces.count.plane) * Walk::kTaps;
  const int split = peel(filter, pieces.splits), threads = blockDim.x;
  g.first_source.plane += first_tap.plane * Walk::kTapDistance;
  g.first_source.row += first_tap.row * Rows::kTapDistance;
  g.first_source.column += first_tap.column * Columns::kTapDistance;

  Accumulator<T> sums[TileType::kTaps] = {};
  for (int number = split * threads + threadIdx.x; number < g.walks; number += pieces.splits * threads) {
    const Walker<TileType> walker(number, g);
    const unsigned volume = walker.volume * g.result_channels + filter;
    add_walk(walker, g, dy + volume * g.result.size(), x + volume / g.multiplier * g.source.size(), sums);
  }

  block_sums(sums, [&](int tap, Accumulator<T> share) {
    const int column = first_tap.column + peel(tap, Columns::kTaps);
    const int row = first_tap.row + peel(tap, Rows::kTaps), plane = first_tap.plane + tap;
    const Corner taps = pieces.taps;
    if (plane >= taps.plane || row >= taps.row || column >= taps.column) return;  // A last piece overhangs.
    const Int64 element = ((Int64{filter} * taps.plane + plane) * taps.row + row) * taps.column + column;
    store_share(share, element, split, pieces.splits, partials, dw);
  });
}
