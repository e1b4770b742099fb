// What the three Toeplitz kernels share: the shape of the band, and how a problem is cut into tiles.
//
// Every pass is a correlation with stride 1 between a *source* and a *result*: x and y, or for the input
// gradient dy and dx with the filter reversed. A unit of the result depends on kDiagonals neighbouring units
// in each of several lines of the source. A *step* takes two of those lines, which is 4 rows of the filter.
#pragma once

#include "lines.cuh"

// A warp's job: kOutputs units of one strip of the result, from kInputs units of the source.
//
//                   outputs j                 Input i meets output j on the diagonal i - j + kSkipped.
//                  0  1  2  3                 On a large map kSkipped is 0, and the job reads a halo of
//     inputs i  0  2  1  0  .                 kDiagonals - 1 units. A job that covers a small map's whole
//               1  3  2  1  0                 width, as drawn here, leaves out the kSkipped units of padding
//               2  4  3  2  1                 on the left, and those on the right.
//               3  .  4  3  2
template <int kOutputs_, int kInputs_, int kDiagonals_, int kSkipped_, int kParts_, bool kSpread_>
struct Band {
  static constexpr int kOutputs = kOutputs_, kInputs = kInputs_, kDiagonals = kDiagonals_,
                       kSkipped = kSkipped_;
  static constexpr int kUsedDiagonals = kDiagonals < 2 * kOutputs ? kDiagonals : 2 * kOutputs;  // at most
  static constexpr int kParts = kParts_;
  static constexpr bool kSpread = kSpread_;  // whether the problem has a stride

  // The output that an input meets on a diagonal, or -1.
  static constexpr __device__ int output(int input, int diagonal) {
    const int j = input + kSkipped - diagonal;
    return j >= 0 && j < kOutputs ? j : -1;
  }
};

// A block has at most 8 warps. Declaring more threads is a way to limit their registers, to 128 or 168.
constexpr __device__ int threads_to_declare(int registers) {
  return registers <= 128 ? 512 : registers <= 168 ? 384 : 256;
}

struct Filter {
  SpreadAxis rows, columns;
  int steps;
  int shift;  // The band starts on a whole unit, which is this many columns before the first tap.

  __device__ __forceinline__ int taps() const { return rows.size * columns.size; }
};

// Where one tile lies.
struct Place {
  Pixel source, result;
  int lead;  // At step 0, line n of the result's tile meets line n + lead of the source's.
};

struct BandTiling {
  Maps source, result;
  Box source_box, result_box;
  Filter filter;
  int low_rows, low_columns;  // the padding
  int source_pairs;           // in the whole map. With an odd low_rows, the first has a row of padding.
  int tiles;                  // of one channel
  Divisor tiles_across, tiles_down, jobs_across;
  Divisor splits;  // the blocks that share one channel's tiles
  Divisor multiplier;

  template <typename Band>
  __device__ __forceinline__ Place place(unsigned tile) const {
    const int column = peel(tile, tiles_across) * result_box.units.value * kUnitColumns;
    const int pair = peel(tile, tiles_down) * result_box.pairs, image = tile * result_box.images;
    // At the top and the bottom, the source's tile moves inwards, so that it holds no rows of padding.
    const int wanted = pair - (low_rows >> 1);
    const int first = max(min(wanted, source_pairs - source_box.pairs), 0);
    const int left = column - low_columns - filter.shift + kUnitColumns * Band::kSkipped;
    return {{image, 2 * first - (low_rows & 1), left},
            {image, 2 * pair, column},
            (wanted - first) * source_box.images};
  }

  // Whether a strip finds only padding in the source's lines from `first` on, and in the pair below each.
  __device__ __forceinline__ bool is_padding(int first) const {
    return first + source_box.images + kStripLines <= 0 || first >= source_box.lines();
  }

  // The source's pixel under a tap of a result's pixel.
  __device__ __forceinline__ Pixel under(Pixel at, int tap_row, int tap_column) const {
    return {at.image, at.row - low_rows + tap_row * static_cast<int>(filter.rows.spread.value),
            at.column - low_columns + tap_column * static_cast<int>(filter.columns.spread.value)};
  }
};

// Clears the first `units` of shared memory. A barrier must come before they are used.
__device__ __forceinline__ void clear_units(Unit* shared, int units) {
  for (int i = threadIdx.x; i < units; i += blockDim.x) shared[i] = Unit{};
}
