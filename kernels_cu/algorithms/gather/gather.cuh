// What the gathering kernels share: where a pixel and a term lie, and whether their sum is padding.
//
// A *term* is one channel at one tap. The element that a pixel meets through a term is at
//
//     source[pixel.offset + term.offset]
//
// Its position along each axis is a sum of two parts as well. The three positions are kept as fields of one
// word, the *spot*, so that one addition moves them all and one test checks all six bounds.
#pragma once

#include "axes.cuh"
#include "numeric.cuh"

template <typename Bits>
struct GatherAxis {
  Divisor pixels;            // in each phase
  Divisor phases;            // the stride of an input gradient, and otherwise 1
  Divisor taps, fewer_taps;  // in a phase: one of these, or none
  Divisor common, tap_skip;  // gcd(phases, dilation), and the distance between the taps of one phase
  int inverse;               // of dilation / common, modulo tap_skip
  int filter_taps, low, dilation;
  int pixel_step, tap_step;  // in the source's positions
  int size;                  // of the array that has the pixels
  int source_stride, pixel_stride, residual_stride, weight_stride;
  Bits unit;  // one position, in the spot. It is 0 if this axis never meets padding.
};

// Offsets have no sign, because those of padding may wrap. They are never used.
template <typename Bits>
struct Place {
  unsigned offset;
  Bits spot;
};

template <typename Bits>
struct Gather {
  GatherAxis<Bits> axes[kSpatialAxes];
  // Each field of a spot is biased, so that its top bit is set if the position is not negative. In
  // `limits - spot`, the same bit is set if the position is below the size.
  Bits guards, limits;
  Bits lowest_term, highest_term;  // the spots of a window's two extreme corners
  int first_axis;                  // A lower rank lacks the axes before it.
  int pixels;                      // of one phase, in all images
  int source_image, pixel_image, residual_image;
  int source_channel, pixel_channel, residual_channel;
  int weight_group, weight_term, weight_result;
  Divisor channels;  // of one group in the source
  int results;       // the channels of one group in the array that has the pixels
  int channels_are_fastest;

  __device__ __forceinline__ bool is_inside(Bits spot) const {
    return (spot & (limits - spot) & guards) == guards;
  }

  __device__ __forceinline__ bool meets_no_padding(Bits pixel) const {
    return is_inside(pixel + lowest_term) && is_inside(pixel + highest_term);
  }

  // Returns where a pixel lies in the source, and leaves its position along each axis and its image.
  __device__ __forceinline__ Place<Bits> locate(unsigned& pixel, int (&at)[kSpatialAxes]) const {
    Place<Bits> place = {0, guards};
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      at[axis] = 0;
      if (axis < first_axis) continue;
      at[axis] = peel(pixel, axes[axis].pixels);
      const unsigned position = at[axis] * axes[axis].pixel_step;
      place.offset += position * axes[axis].source_stride;
      place.spot += position * axes[axis].unit;
    }
    place.offset += pixel * source_image;
    return place;
  }
};

// The taps of one axis that a phase meets: `count` of them from `first` on, the first at `origin`.
struct PhaseTaps {
  int first, origin;
  Divisor count;
};

// Returns where term number `term` lies in the source, and adds its offset in w to `weight`.
template <typename Bits>
__device__ __forceinline__ Place<Bits> locate_term(unsigned term, const PhaseTaps (&taps)[kSpatialAxes],
                                                   const Gather<Bits>& g, int& weight) {
  Place<Bits> place = {};
  const unsigned fastest_channel = g.channels_are_fastest ? peel(term, g.channels) : 0;
#pragma unroll
  for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
    if (axis < g.first_axis) continue;
    const GatherAxis<Bits>& a = g.axes[axis];
    const int tap = peel(term, taps[axis].count), position = taps[axis].origin + tap * a.tap_step;
    place.offset += static_cast<unsigned>(position) * a.source_stride;
    place.spot += static_cast<Bits>(position) * a.unit;
    weight += (taps[axis].first + tap * static_cast<int>(a.tap_skip.value)) * a.weight_stride;
  }
  const int channel = fastest_channel + term;
  place.offset += channel * g.source_channel;
  weight += channel * g.weight_term;
  return place;
}

// The element that a pixel meets through a term, or zero for padding.
template <bool kChecked, typename T, typename Bits>
__device__ __forceinline__ Accumulator<T> gather_one(const T* __restrict__ source, Place<Bits> pixel,
                                                     Place<Bits> term, const Gather<Bits>& g) {
  const bool exists = !kChecked || g.is_inside(pixel.spot + term.spot);
  return convert<Accumulator<T>>(exists ? source[static_cast<int>(pixel.offset + term.offset)] : T{});
}
