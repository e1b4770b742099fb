// The index maps and the register window of the sliding-window kernels.
//
// A kernel reads a *source* and produces a *result*: x and y going forward, dy and dx when transposed.
// Everything here is known at compile time except where a patch lies, so once the loops are unrolled,
// each index is a register's name, and the holes of a stride or dilation are simply not there.
#pragma once

#include "axes.cuh"
#include "packed.cuh"

// An axis across the plane. A patch of kLength results reads a window of kWindow sources.
// kPhase is the offset that lets the window begin on a whole vector and, if transposed, a whole stride.
template <bool kTransposed, int kTapCount, int kStride, int kDilation, int kPatchLength, int kPhase>
struct PatchAxis {
  static constexpr int kTaps = kTapCount, kLength = kPatchLength, kTapDistance = kDilation;
  static constexpr int kReach = (kTaps - 1) * kDilation;
  static_assert(!kTransposed || kLength % kStride == 0, "every patch must start on the same stride phase");

  // How far apart the windows of neighbouring patches are.
  static constexpr int kAdvance = kTransposed ? kLength / kStride : kLength * kStride;
  static constexpr int kFirstSource = kTransposed ? (kPhase + kStride - 1) / kStride : kPhase;
  static constexpr int kWindow = 1 + (kTransposed ? (kLength - 1 + kReach + kPhase) / kStride
                                                  : (kLength - 1) * kStride + kReach + kPhase);

  // The place in the window that `result` reads through `tap`, or -1 if they do not meet.
  static constexpr __device__ int source(int result, int tap) {
    if (!kTransposed) return result * kStride + tap * kDilation + kPhase;
    const int distance = result + kReach - tap * kDilation + kPhase;
    return distance % kStride == 0 ? distance / kStride : -1;
  }
};

// The axis that a thread walks along. Each step reads kReads source planes and completes kWrites
// result planes. Results in progress wait in kSlots slots, the oldest in slot 0.
template <bool kTransposed, int kTapCount, int kStride, int kDilation>
struct WalkAxis {
  static constexpr int kTaps = kTapCount, kTapDistance = kDilation;
  static constexpr int kReach = (kTaps - 1) * kDilation;
  static constexpr int kReads = kTransposed ? 1 : kStride;
  static constexpr int kWrites = kTransposed ? kStride : 1;
  static constexpr int kLag = kReach / kStride;  // steps before the first result is complete
  static constexpr int kSlots = kTransposed ? (kReach < kStride ? kStride : kReach + 1) : kLag + 1;

  // Which of a step's planes `tap` reads, and the slot that it adds to.
  static constexpr __device__ int read(int tap) { return kTransposed ? 0 : tap * kDilation % kStride; }
  static constexpr __device__ int slot(int tap) {
    return kTransposed ? tap * kDilation : kLag - tap * kDilation / kStride;
  }
};

struct Corner {
  int plane, row, column;
};

// A contiguous (depth, height, width) array: one channel of one image.
struct Volume {
  int depth, height, width;

  __device__ Int64 plane() const { return height * width; }
  __device__ Int64 size() const { return depth * plane(); }
};

// The part of one plane that a patch reads, loaded in vectors of kVector elements.
//
// The width is a multiple of kVector, so a vector lies wholly inside the plane or wholly in the
// padding. Which it is does not change along the walk: padding is zeroed once, and never loaded.
template <typename T, typename Rows, typename Columns, int kVector>
struct Window {
  static_assert(Columns::kAdvance % kVector == 0, "every window must start on a whole vector");
  static constexpr int kRows = Rows::kWindow, kColumns = Columns::kWindow;
  static constexpr int kVectors = (kColumns + kVector - 1) / kVector;
  using Vector = Packed<T, kVector>;
  using Values = Accumulator<T>[kRows][kColumns];

  int top, left, height, width;
  Vector vectors[kRows][kVectors];

  __device__ __forceinline__ void place(const Corner& corner, const Volume& volume) {
    *this = {corner.row, corner.column, volume.height, volume.width, {}};
  }

  __device__ __forceinline__ bool holds(int row, int column) const {
    return within(top + row, height) && within(left + column / kVector * kVector, width);
  }

  // At either end of a row, a vector of which only one element is used is loaded as that element.
  static constexpr __device__ int lone_column(int vector) {
    const int first = Columns::kFirstSource > vector * kVector ? Columns::kFirstSource : vector * kVector;
    const int end = kColumns < (vector + 1) * kVector ? kColumns : (vector + 1) * kVector;
    return end - first == 1 ? first : -1;
  }

  // Starts the loads. Nothing waits for them until `widen`.
  __device__ __forceinline__ void load(const T* plane) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const T* start = plane + ((top + row) * width + left);
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        if (!holds(row, v * kVector)) continue;
        vectors[row][v] =
            lone_column(v) < 0 ? Vector::load(start + v * kVector) : Vector::load_one(start + lone_column(v));
      }
    }
  }

  __device__ __forceinline__ void widen(Values& values) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const int v = column / kVector;
        values[row][column] =
            convert<Accumulator<T>>(vectors[row][v][lone_column(v) < 0 ? column % kVector : 0]);
      }
    }
  }
};

// The compile-time shape of a thread's work.
template <typename WalkType, typename RowsType, typename ColumnsType, int kSourceVectorLength,
          int kResultVectorLength>
struct Tile {
  using Walk = WalkType;
  using Rows = RowsType;
  using Columns = ColumnsType;
  static constexpr int kSourceVector = kSourceVectorLength, kResultVector = kResultVectorLength;
  static constexpr int kTaps = Walk::kTaps * Rows::kTaps * Columns::kTaps;
  static_assert(Columns::kLength % kResultVector == 0, "a patch is a whole number of vectors wide");

  template <typename T>
  using SourceWindow = Window<T, Rows, Columns, kSourceVector>;
  template <typename T>
  using Patch = Accumulator<T>[Rows::kLength][Columns::kLength];

  // Calls visit(tap, result row, result column, window row, window column) for every product of one
  // plane of the filter.
  template <typename Visit>
  static __device__ __forceinline__ void for_each_product(int depth_tap, Visit visit) {
#pragma unroll
    for (int row_tap = 0; row_tap < Rows::kTaps; ++row_tap) {
#pragma unroll
      for (int column_tap = 0; column_tap < Columns::kTaps; ++column_tap) {
        const int tap = (depth_tap * Rows::kTaps + row_tap) * Columns::kTaps + column_tap;
#pragma unroll
        for (int i = 0; i < Rows::kLength; ++i) {
#pragma unroll
          for (int j = 0; j < Columns::kLength; ++j) {
            const int row = Rows::source(i, row_tap), column = Columns::source(j, column_tap);
            if (row >= 0 && column >= 0) visit(tap, i, j, row, column);
          }
        }
      }
    }
  }
};

struct Geometry {
  Volume source, result;
  Corner first_source, first_result;  // where the first patch's window and results begin
  int patch_rows, patch_columns;
  int steps, chunks, chunk_steps;  // a walk of `steps` is cut into chunks, to make more threads
  int result_channels, multiplier;
  int walks;  // in all; for the weight gradient, in one channel
};

// One thread's share: a patch, and the steps [begin, end) that complete its results.
template <typename TileType>
struct Walker {
  using Walk = typename TileType::Walk;
  int begin, end;
  Corner source, result;
  unsigned volume;  // what is left of the walk's number: the image, and perhaps the channel

  __device__ __forceinline__ Walker(unsigned walk, const Geometry& g) {
    const int column = peel(walk, g.patch_columns), row = peel(walk, g.patch_rows);
    begin = peel(walk, g.chunks) * g.chunk_steps;
    end = min(begin + g.chunk_steps, g.steps);
    volume = walk;
    source = {g.first_source.plane, g.first_source.row + row * TileType::Rows::kAdvance,
              g.first_source.column + column * TileType::Columns::kAdvance};
    result = {g.first_result.plane, g.first_result.row + row * TileType::Rows::kLength,
              column * TileType::Columns::kLength};
  }

  __device__ __forceinline__ int source_plane(int step, int read) const {
    return source.plane + step * Walk::kReads + read;
  }

  // The plane that `slot` holds during `step`.
  __device__ __forceinline__ int result_plane(int step, int slot) const {
    return result.plane + (step - Walk::kLag) * Walk::kWrites + slot;
  }

  // False for padding, and for planes that no result of this walk needs.
  __device__ __forceinline__ bool reads(int step, int read, const Volume& volume) const {
    const int last = source_plane(end - 1, 0) + (Walk::kReads > 1 ? Walk::kReach : Walk::kLag);
    return within(source_plane(step, read), min(volume.depth, last + 1));
  }
};
