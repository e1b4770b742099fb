// How the Toeplitz kernels lay one channel's tile out in shared memory, and how it gets there.
//
// A *unit* is 2 rows by 4 columns of an image: 16 bytes, and so one row of a tensor core's 8x8 block.
// A *line* is the units of a pair of rows. A tile is a stack of lines, in which its images take turns:
//
//     line 0:  image 0, rows 0 and 1:   | unit | unit | unit | ...
//     line 1:  image 1, rows 0 and 1
//     line 2:  image 0, rows 2 and 3
//
// Any 16 consecutive lines, a *strip*, make the 16 rows of an MMA, and moving them all down by a pair of rows
// adds `images` to their numbers. So the same code takes one image of a large map, or many of a small one.
// Rows of padding are not stored: a lane that would read one reads a line of zeros instead.
#pragma once

#include "async_copy.cuh"
#include "axes.cuh"
#include "parts.cuh"
#include "ptx.cuh"
#include "reduce.cuh"

constexpr int kUnitColumns = 4, kStripLines = 16;

struct alignas(16) Unit {
  uint2 rows[2];
};

// One axis of an array or a filter, as the kernels see it: with `spread - 1` zeros between its elements.
// That turns a stride, or a dilation, into a plain correlation.
struct SpreadAxis {
  int size;
  Divisor spread;

  __device__ __forceinline__ int extent() const { return (size - 1) * spread.value + 1; }

  // The element at a position, or -1 for padding or a hole.
  template <bool kSpread>
  __device__ __forceinline__ int element(int position) const {
    if constexpr (kSpread) {
      unsigned index = max(position, 0);
      return position >= 0 && peel(index, spread) == 0 && index < size ? index : -1;
    } else {
      return static_cast<unsigned>(position) < size ? position : -1;
    }
  }
};

struct Pixel {
  int image, row, column;
};

// A channels-first array.
struct Maps {
  Int64 image_stride, channel_stride;
  unsigned row_stride;
  int batch;
  SpreadAxis rows, columns;
  int has_whole_quads;  // The 4 columns of a unit's row are aligned neighbours, all inside or all outside.

  // Without a sign, this is one instruction.
  __device__ __forceinline__ unsigned long long row_offset(unsigned row) const {
    return static_cast<unsigned long long>(row) * row_stride;
  }

  // An element's offset in its channel.
  __device__ __forceinline__ Int64 offset(Pixel at) const {
    return at.image * image_stride + static_cast<Int64>(at.row) * row_stride + at.column;
  }

  // The same for a pixel. Returns false for padding or a hole.
  template <bool kSpread>
  __device__ __forceinline__ bool locate(Pixel at, Int64& found) const {
    const int row = rows.element<kSpread>(at.row), column = columns.element<kSpread>(at.column);
    found = offset({at.image, row, column});
    return at.image < batch && row >= 0 && column >= 0;
  }
};

// The shape of a tile.
struct Box {
  Divisor units;
  int pairs, images;
  int pitch;      // Units from line to line. It is odd, so that eight lines' units lie in different banks.
  Divisor turns;  // the threads that take turns down one column of an image

  __device__ __forceinline__ int lines() const { return pairs * images; }
  __device__ __forceinline__ int size() const { return lines() * pitch; }

  // The start of a line of the tile at `tile`, or `zeros` if it has no such line.
  __device__ __forceinline__ const Unit* line(const Unit* tile, int number, const Unit* zeros) const {
    return static_cast<unsigned>(number) < lines() ? tile + number * pitch : zeros;
  }
};

// A thread's way down a tile. It keeps its image and its columns, so a move costs only a few additions.
struct Descent {
  Pixel at;
  int element;  // in the tile, which has 8 to a unit
  int row_step, element_step;
  int length;

  __device__ __forceinline__ int row(int move) const { return at.row + move * row_step; }
  __device__ __forceinline__ int element_at(int move) const { return element + move * element_step; }
};

// Shares out a tile among the block's threads, in descents that are kWidth columns wide.
template <int kWidth, typename Visit>
__device__ __forceinline__ void for_each_descent(const Box& box, Pixel corner, Visit visit) {
  const int turns = box.turns.value;
#pragma unroll 1
  for (unsigned index = kWidth * threadIdx.x;; index += kWidth * blockDim.x) {
    unsigned rest = index / 8;
    const int element = index % 8, unit = peel(rest, box.units), turn = peel(rest, box.turns), image = rest;
    if (image >= box.images) return;
    const Pixel at = {corner.image + image, corner.row + 2 * turn + element / kUnitColumns,
                      corner.column + kUnitColumns * unit + element % kUnitColumns};
    const int length = box.turns.divide(box.pairs - turn + turns - 1);
    visit(Descent{at, 8 * ((turn * box.images + image) * box.pitch + unit) + element, 2 * turns,
                  8 * turns * box.images * box.pitch, length});
  }
}

// Four 16-bit pixels of a tile, from an element on.
__device__ __forceinline__ uint2* quad_at(Unit* tile, int element) {
  return reinterpret_cast<uint2*>(reinterpret_cast<short*>(tile) + element);
}

// For whole quads of 16-bit pixels.
template <typename T>
__device__ __forceinline__ void copy_descent(Unit* tile, Descent way, const T* channel, const Maps& maps) {
  const bool exists = way.at.image < maps.batch && maps.columns.element<false>(way.at.column) >= 0;
  const unsigned rows = exists ? maps.rows.size : 0;
  const T* source = channel + maps.offset(way.at);
  const Int64 step = maps.row_offset(way.row_step);
  uint2* destination = quad_at(tile, way.element);
#pragma unroll 4
  for (int move = 0; move < way.length; ++move) {
    copy_async<8>(destination, source, static_cast<unsigned>(way.at.row) < rows);
    way.at.row += way.row_step;
    source = opaque(source + step);
    destination += way.element_step / kUnitColumns;
  }
}

// The same through registers, for pixels that must be gathered or split.
template <int kParts, bool kSpread, typename T>
__device__ __forceinline__ void gather_descent(Unit* tile, int part_size, Descent way, const T* channel,
                                               const Maps& maps) {
  int columns[kUnitColumns];
#pragma unroll
  for (int i = 0; i < kUnitColumns; ++i) {
    columns[i] = way.at.image < maps.batch ? maps.columns.element<kSpread>(way.at.column + i) : -1;
  }
  const T* top = opaque(channel + way.at.image * maps.image_stride + (kSpread ? 0 : way.at.column));
  constexpr int kInFlight = 4;  // rows that are asked for before the first is waited for
#pragma unroll 1
  for (int move = 0; move < way.length; move += kInFlight) {
    unsigned words[kInFlight][kUnitColumns] = {};
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int row = maps.rows.element<kSpread>(way.row(move + k));
      const bool exists = row >= 0 && move + k < way.length;
      const T* start = top + maps.row_offset(row);
      if (!kSpread && sizeof(T) == 4 && maps.has_whole_quads) {
        load_if<16>(exists && columns[0] >= 0, start, words[k]);
      } else {
#pragma unroll
        for (int i = 0; i < kUnitColumns; ++i) {
          load_if<sizeof(T)>(exists && columns[i] >= 0, start + (kSpread ? columns[i] : i), words[k] + i);
        }
      }
    }
#pragma unroll
    for (int k = 0; k < kInFlight && move + k < way.length; ++k) {
      T quad[kUnitColumns];
#pragma unroll
      for (int i = 0; i < kUnitColumns; ++i) memcpy(quad + i, words[k] + i, sizeof(T));
      unsigned left[kParts], right[kParts];
      split_pair(quad[0], quad[1], left);
      split_pair(quad[2], quad[3], right);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        *quad_at(tile + part * part_size, way.element_at(move + k)) = make_uint2(left[part], right[part]);
      }
    }
  }
}

// The whole block starts to fill one tile for each part, from the pixels at `corner`.
template <int kParts, bool kSpread, typename T>
__device__ __forceinline__ void load_tile(Unit* tile, const Box& box, const T* channel, const Maps& maps,
                                          Pixel corner) {
  for_each_descent<kUnitColumns>(box, corner, [&](Descent way) {
    if (kParts == 1 && !kSpread && maps.has_whole_quads) {
      copy_descent(tile, way, channel, maps);
    } else {
      gather_descent<kParts, kSpread>(tile, box.size(), way, channel, maps);
    }
  });
}

// Waits until every thread's loads have arrived.
__device__ __forceinline__ void await_tiles() {
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
}
