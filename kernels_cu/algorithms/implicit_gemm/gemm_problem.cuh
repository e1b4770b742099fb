// A convolution as a matrix product, for every rank and pass. Arrays are channels-last.
//
//     forward       y [pixel, k]       = sum over (tap, c) of   x[pixel at tap, c]  w[k, tap, c]
//     grad_input    dx[pixel, c]       = sum over (tap, k) of  dy[pixel at tap, k]  w[k, tap, c]
//     grad_weight   dw[k, (tap, c)]    = sum over pixels   of  dy[pixel, k]         x[pixel at tap, c]
//
// The array that is read "at a tap" is the *source*. Along each axis, pixel j at tap q reads its position
//
//     origin + j * pixel_step + q * tap_step
//
// With a stride s, most taps miss a given position of dx. But positions p, p + s, p + 2s, ... are all hit by
// the same taps. So each such *phase* is a product of its own, with only those taps.
#pragma once

#include "axes.cuh"
#include "numeric.cuh"

// One phase along one axis.
struct Phase {
  int position;  // of pixel 0 in the result
  int origin, first_tap;
  Divisor taps;
};

struct GemmAxis {
  Divisor pixels;             // in each phase. The last may lie beyond the result.
  Divisor phases;             // 1, except for a strided input gradient
  Divisor taps, fewer_taps;   // in a phase: one of these, or none
  int pixel_step, tap_step;   // in the source
  int filter_taps, tap_skip;  // all of w's taps, and the distance between those of one phase
  int low, dilation;
  int lift;                          // enough strides to make any distance positive
  int source_stride, weight_stride;  // in chunks
  int shift;                         // of this axis's field in a Spot
  int result_size;

  template <bool kTransposed>
  __device__ __forceinline__ Phase phase(int position) const {
    if (!kTransposed) return {0, -low, 0, taps};
    // Tap t meets this position if (position + low - t * dilation) / stride is whole.
    if (phases.value == 1) return {0, low, 0, taps};
#pragma unroll 1
    for (int tap = 0; tap < min(filter_taps, tap_skip); ++tap) {
      unsigned strides = position + low - tap * dilation + lift * phases.value;
      if (peel(strides, phases) != 0) continue;
      const bool has_all = tap + (static_cast<int>(taps.value) - 1) * tap_skip < filter_taps;
      return {position, static_cast<int>(strides) - lift, tap, has_all ? taps : fewer_taps};
    }
    return {position, 0, 0, {0, 1, 0}};
  }
};

struct GemmProblem {
  GemmAxis axes[kSpatialAxes];
  unsigned long long guards, limits;  // see Spot
  int pixels;                         // of one phase, in all images
  unsigned image_stride;              // the source's, in chunks
  Divisor chunks;                     // one group's channels in the source
  int filter_stride;                  // chunks from one filter of w to the next
  int filters;                        // in one group of w
  int rows, columns;                  // of one group's product
  int result_channels;                // in all groups
  int is_aligned;                     // see Destination
  int steps_per_split;
  Divisor tiles_across, tiles_down, groups;
};

// One block's phase, and the tile that it takes in one group.
template <bool kTransposed>
struct Assignment {
  Phase phases[kSpatialAxes];
  int across, down, group, split;
  int terms;  // in chunks

  // Blocks that read the same pixels are neighbours, so that they meet in the L2 cache.
  __device__ __forceinline__ Assignment(const GemmProblem& g, unsigned block) {
    across = peel(block, g.tiles_across);
    group = peel(block, g.groups);
    terms = g.chunks.value;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      phases[axis] = g.axes[axis].phase<kTransposed>(kTransposed ? peel(block, g.axes[axis].phases) : 0);
      terms *= phases[axis].taps.value;
    }
    down = peel(block, g.tiles_down);
    split = block;
  }

  // For dw: this split's steps, each of `depth` pixels.
  __device__ __forceinline__ int split_steps(const GemmProblem& g, int depth) const {
    return min(g.steps_per_split, (g.pixels - 1) / depth + 1 - split * g.steps_per_split);
  }

  // For dw: a filter's row among those of all splits, or -1 if the group has no such filter.
  __device__ __forceinline__ Int64 result_filter(const GemmProblem& g, int filter) const {
    return filter < g.rows ? static_cast<Int64>(split) * g.result_channels + group * g.rows + filter : -1;
  }

  // A pixel's offset in the result, in pixels, or -1 if it has none.
  __device__ __forceinline__ Int64 result_pixel(const GemmProblem& g, unsigned pixel) const {
    if (pixel >= g.pixels) return -1;
    if (!kTransposed || (g.axes[0].phases.value | g.axes[1].phases.value | g.axes[2].phases.value) == 1)
      return pixel;
    unsigned offset = 0, stride = 1;
    bool exists = true;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const GemmAxis& a = g.axes[axis];
      const int position = phases[axis].position + peel(pixel, a.pixels) * a.phases.value;
      exists = exists && position < a.result_size;
      offset += position * stride;
      stride *= a.result_size;
    }
    return exists ? static_cast<Int64>(offset + pixel * stride) : -1;
  }
};

// A place in the source: its offset in chunks, and its three positions as the fields of one integer.
// Both are linear, so the spot of a pixel at a tap is the pixel's plus the tap's.
//
// That makes the test for padding three instructions, whatever the rank. The top bit of each field is a
// guard. It is set in (guards + positions) if the position is at least 0, and in (limits - positions) if it
// is below the size. The host makes the fields wide enough never to overflow.
template <typename Bits>
struct Spot {
  unsigned offset;
  Bits positions;

  __device__ __forceinline__ void move(const GemmAxis& axis, int distance) {
    offset += static_cast<unsigned>(distance) * axis.source_stride;
    positions += static_cast<Bits>(distance) << axis.shift;
  }

  // Pixels beyond the last read as the last.
  template <typename Assignment>
  static __device__ __forceinline__ Spot of_pixel(unsigned pixel, const Assignment& job,
                                                  const GemmProblem& g) {
    Spot spot = {job.group * g.chunks.value, static_cast<Bits>(g.guards)};
    pixel = min(pixel, static_cast<unsigned>(g.pixels - 1));
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const GemmAxis& a = g.axes[axis];
      spot.move(a, job.phases[axis].origin + static_cast<int>(peel(pixel, a.pixels)) * a.pixel_step);
    }
    spot.offset += pixel * g.image_stride;
    return spot;
  }
};

// One chunk of the (tap, channel) axis.
template <typename Bits>
struct Term {
  Spot<Bits> spot;
  unsigned chunk;          // among the channels
  unsigned weight_offset;  // of its tap in a filter
  bool exists;
  Bits limits;  // what is left of them for a pixel

  Term() = default;

  template <typename Assignment>
  __device__ __forceinline__ Term(unsigned number, const Assignment& job, const GemmProblem& g) {
    exists = number < job.terms;
    chunk = peel(number, g.chunks);
    spot = {chunk, 0};
    weight_offset = 0;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const GemmAxis& a = g.axes[axis];
      const int tap = axis == 0 ? number : peel(number, job.phases[axis].taps);
      spot.move(a, tap * a.tap_step);
      weight_offset += (job.phases[axis].first_tap + tap * a.tap_skip) * a.weight_stride;
    }
    // A term that does not exist gets limits that fail the test, as no bit is set in both v and -1 - v.
    limits = (exists ? static_cast<Bits>(g.limits + g.guards) : ~Bits{}) - spot.positions;
  }

  // Whether a pixel reads real data here, and not padding.
  __device__ __forceinline__ bool meets(Spot<Bits> pixel, const GemmProblem& g) const {
    return (~((pixel.positions + spot.positions) & (limits - pixel.positions)) &
            static_cast<Bits>(g.guards)) == 0;
  }
};
