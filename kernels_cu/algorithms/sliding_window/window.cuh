// The index maps and the register window of the sliding-window kernels.
//
// A kernel reads a *source* and produces a *result*: x and y going forward, dy and dx when transposed.
// Everything here is known at compile time except where a patch lies, so once the loops are unrolled,
// each index is a register's name, and the holes of a stride or dilation are simply not there.
#pragma once

#include "axes.cuh"
#include "packed.cuh"
#include "padding.cuh"

// An axis across the plane. A patch of kLength results reads a window of kWindow sources.
// kSkew is the offset that lets the window begin on a whole vector and, if transposed, a whole stride.
template <bool kTransposed, int kTapCount, int kStride, int kDilation, int kPatchLength, int kSkew>
struct PatchAxis {
  static constexpr int kTaps = kTapCount, kLength = kPatchLength, kTapDistance = kDilation;
  static constexpr int kReach = (kTaps - 1) * kDilation;
  static_assert(!kTransposed || kLength % kStride == 0, "every patch must start on the same stride phase");

  // How far apart the windows of neighbouring patches are.
  static constexpr int kAdvance = kTransposed ? kLength / kStride : kLength * kStride;
  static constexpr int kWindow =
      1 + (kTransposed ? (kLength - 1 + kReach + kSkew) / kStride : (kLength - 1) * kStride + kReach + kSkew);

  static constexpr int kFirst = kSkew;  // With stride 1, the first place in the window that is read.
  static constexpr int kMiddle = (kWindow + (kTransposed ? kSkew / kStride : kSkew)) / 2;

  // The place in the window that `result` reads through `tap`, or -1 if they do not meet.
  static constexpr __device__ int source(int result, int tap) {
    if (!kTransposed) return result * kStride + tap * kDilation + kSkew;
    const int distance = result + kReach - tap * kDilation + kSkew;
    return distance % kStride == 0 ? distance / kStride : -1;
  }

  // A tap meets kMet results, and this is number `n` of them. Trying every result instead would give the same
  // code, but take the compiler several times as long.
  static constexpr int kMet = kTransposed ? kLength / kStride : kLength;
  static constexpr __device__ int met(int n, int tap) {
    return kTransposed ? (n + 1) * kStride - 1 - (kStride - 1 + kReach - tap * kDilation + kSkew) % kStride
                       : n;
  }

  // The places in the window that some product reads, as opposed to the holes between them.
  struct Used {
    bool places[kWindow] = {};
    constexpr __device__ Used() {
      for (int product = 0; product < kLength * kTaps; ++product) {
        const int place = source(product / kTaps, product % kTaps);
        if (place >= 0) places[place] = true;
      }
    }
  };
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
  static constexpr int kSourceReach = kTransposed ? kLag : kReach;  // from a result's first plane to its last

  // Which of a step's planes `tap` reads, and the slot that it adds to.
  static constexpr __device__ int read(int tap) { return kTransposed ? 0 : tap * kDilation % kStride; }
  static constexpr __device__ int slot(int tap) {
    return kTransposed ? tap * kDilation : kLag - tap * kDilation / kStride;
  }

  // A stride that is longer than the filter skips some planes altogether.
  static constexpr __device__ bool uses(int plane) {
    for (int tap = 0; tap < kTaps; ++tap) {
      if (read(tap) == plane) return true;
    }
    return false;
  }
};

struct Corner {
  int plane, row, column;
};

// An array as a walk sees it: a (depth, height, width) volume for each image and channel. Strides count
// elements, or bundles of channels.
struct Volume {
  int depth, height, width;
  int plane_stride, row_stride, column_stride;
  Int64 image_stride, channel_stride;

  __device__ Int64 offset(unsigned image, unsigned channel, const Corner& at) const {
    return image * image_stride + channel * channel_stride + Int64{at.plane} * plane_stride +
           (at.row * row_stride + at.column * column_stride);
  }

  // With channels first the columns are adjacent, and their offsets are constants in the instructions.
  template <bool kChannelsLast>
  __device__ __forceinline__ int columns(int count) const {
    return kChannelsLast ? count * column_stride : count;
  }
};

// Which vectors of a kRows x kVectors rectangle lie inside the plane, one bit each.
//
// The width is a multiple of kVector, so a vector lies wholly inside or wholly outside. Which it is does
// not change along a walk, so the comparisons are made once.
template <int kRows, int kVectors, int kVector>
struct Mask {
  unsigned words[(kRows * kVectors + 31) / 32];

  __device__ __forceinline__ Mask(const Corner& corner, const Volume& volume) : words{} {
#pragma unroll
    for (int bit = 0; bit < kRows * kVectors; ++bit) {
      const unsigned row = corner.row + bit / kVectors, column = corner.column + bit % kVectors * kVector;
      // As an unsigned number, a negative position is a large one.
      const bool is_inside = row < unsigned(volume.height) && column < unsigned(volume.width);
      words[bit / 32] |= unsigned{is_inside} << bit % 32;
    }
#pragma unroll
    for (unsigned& word : words) word = opaque(word);
  }

  // The same mask if `condition` holds, and otherwise an empty one.
  __device__ __forceinline__ Mask only_if(bool condition) const {
    Mask mask = *this;
#pragma unroll
    for (unsigned& word : mask.words) word = opaque(condition ? word : 0);
    return mask;
  }

  __device__ __forceinline__ unsigned has(int row, int column) const {
    const int bit = row * kVectors + column / kVector;
    return words[bit / 32] & 1u << bit % 32;
  }
};

// The part of one plane that a patch reads, loaded in vectors of kVector elements. The vectors that lie in
// the padding are zeroed once and never loaded.
template <typename T, typename Rows, typename Columns, int kVector, bool kChannelsLast>
struct Window {
  static_assert(Columns::kAdvance % kVector == 0, "every window must start on a whole vector");
  static constexpr int kRows = Rows::kWindow, kColumns = Columns::kWindow;
  static constexpr int kVectors = (kColumns + kVector - 1) / kVector;
  using Vector = Packed<T, kVector>;
  using Inside = Mask<kRows, kVectors, kVector>;
  using Values = Accumulator<T>[kRows][kColumns];

  Vector vectors[kRows][kVectors] = {};

  // What to load of a vector: nothing, all of it or, if only one element is used, that column.
  static constexpr int kNothing = -2, kWhole = -1;
  static __device__ __forceinline__ int wanted(int row, int vector) {
    constexpr typename Rows::Used rows;
    constexpr typename Columns::Used columns;
    int answer = kNothing;
#pragma unroll
    for (int column = vector * kVector; column < (vector + 1) * kVector; ++column) {
      if (rows.places[row] && column < kColumns && columns.places[column]) {
        answer = answer == kNothing ? column : kWhole;
      }
    }
    return answer;
  }

  // Starts the loads. Nothing waits for them until `widen`.
  __device__ __forceinline__ void load(const T* corner, const Volume& volume, const Inside& inside) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      corner = opaque(row == 0 ? corner : corner + volume.row_stride);
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const int column = wanted(row, v);
        if (column == kWhole) vectors[row][v].load(inside.has(row, v * kVector), corner + v * kVector);
        if (column >= 0)
          vectors[row][v].load_one(inside.has(row, column), corner + volume.columns<kChannelsLast>(column));
      }
    }
  }

  // With a padding mode, every place in the window has a source, at these offsets from the plane's start.
  struct Sources {
    int rows[kRows], columns[kColumns];

    __device__ __forceinline__ Sources(const Corner& corner, const Volume& volume, int mode) {
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        rows[i] = source_of(corner.row + i, volume.height, mode) * volume.row_stride;
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        columns[j] =
            opaque(unsigned(source_of(corner.column + j, volume.width, mode) * volume.column_stride));
      }
    }
  };

  __device__ __forceinline__ void gather(bool condition, const T* plane, const Sources& sources) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const T* start = opaque(plane + sources.rows[row]);
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        if (wanted(row, column) >= 0)
          vectors[row][column].load_one(condition, start + sources.columns[column]);
      }
    }
  }

  // The part that is this patch's own, and not its neighbours'.
  static constexpr int kOwnRows = Rows::kAdvance < kRows ? Rows::kAdvance : kRows;
  static constexpr int kOwnColumns = Columns::kAdvance < kColumns ? Columns::kAdvance : kColumns;
  static constexpr int kTop = (kRows - kOwnRows + 1) / 2;
  static constexpr int kLeft = kChannelsLast ? (kColumns - kOwnColumns + 1) / 2 : Columns::kMiddle;

  // Brings that part into the L2 cache. With channels first, one request covers a row.
  static __device__ __forceinline__ void prefetch(const T* corner, const Volume& volume,
                                                  const Inside& inside) {
    constexpr int kRequests = kChannelsLast ? kOwnColumns : 1;
#pragma unroll
    for (int row = kTop; row < kTop + kOwnRows; ++row) {
#pragma unroll
      for (int column = kLeft; column < kLeft + kRequests; ++column) {
        prefetch_if(inside.has(row, column),
                    corner + row * volume.row_stride + volume.columns<kChannelsLast>(column));
      }
    }
  }

  __device__ __forceinline__ void widen(Values& values) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const int v = column / kVector, element = wanted(row, v) == kWhole ? column % kVector : 0;
        values[row][column] = convert<Accumulator<T>>(vectors[row][v][element]);
      }
    }
  }
};

// The compile-time shape of a thread's work.
template <typename WalkType, typename RowsType, typename ColumnsType, int kSourceVectorLength,
          int kResultVectorLength, bool kIsChannelsLast, int kBundleLength, bool kHasPaddingMode>
struct Tile {
  using Walk = WalkType;
  using Rows = RowsType;
  using Columns = ColumnsType;
  static constexpr int kResultVector = kResultVectorLength, kBundle = kBundleLength;
  static constexpr bool kChannelsLast = kIsChannelsLast, kPaddingMode = kHasPaddingMode;
  static_assert(!kPaddingMode || kSourceVectorLength == 1, "a padding mode sends each column its own way");
  static_assert(kChannelsLast ? kSourceVectorLength == 1 && kResultVector == 1 : kBundle == 1,
                "wide accesses run along whichever axis is contiguous");
  static constexpr int kTaps = Walk::kTaps * Rows::kTaps * Columns::kTaps;
  static_assert(Columns::kLength % kResultVector == 0, "a patch is a whole number of vectors wide");

  template <typename T>
  using SourceWindow = Window<T, Rows, Columns, kSourceVectorLength, kChannelsLast>;
  template <typename T>
  using ResultWindow = Window<T, PatchAxis<false, 1, 1, 1, Rows::kLength, 0>,
                              PatchAxis<false, 1, 1, 1, Columns::kLength, 0>, kResultVector, kChannelsLast>;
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
        for (int down = 0; down < Rows::kMet; ++down) {
#pragma unroll
          for (int across = 0; across < Columns::kMet; ++across) {
            const int i = Rows::met(down, row_tap), j = Columns::met(across, column_tap);
            visit(tap, i, j, Rows::source(i, row_tap), Columns::source(j, column_tap));
          }
        }
      }
    }
  }
};
