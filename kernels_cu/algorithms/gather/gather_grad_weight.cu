// The weight gradient, as a sum over pixels (see gather.cuh):
//
//     dw[filter, term] = sum over pixels of  dy[pixel, filter] * x[pixel.offset + term.offset]
//
// A thread keeps kFilters x kTerms sums in registers, with its terms' offsets, and strides over the pixels of
// its block's split. A warp's lanes lie along whatever is adjacent in memory: `members` of them take
// neighbouring terms, filters or groups, and the rest take neighbouring pixels.
#include "gather.cuh"
#include "reduce.cuh"

struct WeightTiling {
  Divisor term_lanes, filter_lanes, group_lanes;  // Each is a power of two, and their product is `members`.
  Divisor term_blocks, filter_blocks, group_blocks;
  int terms, groups;
  int splits, split_pixels;
};

// A member's first term, first filter and group. Its next ones follow those of the other members.
struct Share {
  int term, filter, group;
};

template <int kFilters, int kTerms>
__device__ __forceinline__ Share share_of(unsigned member, unsigned& block, const WeightTiling& t) {
  Share share;
  share.term = peel(block, t.term_blocks) * kTerms * t.term_lanes.value + peel(member, t.term_lanes);
  share.filter =
      peel(block, t.filter_blocks) * kFilters * t.filter_lanes.value + peel(member, t.filter_lanes);
  share.group = peel(block, t.group_blocks) * t.group_lanes.value + member;
  return share;
}

template <bool kChecked, typename T, int kFilters, int kTerms, typename Bits>
__device__ __forceinline__ void add_pixel(Accumulator<T> (&sums)[kFilters * kTerms], const T* __restrict__ dy,
                                          const T* __restrict__ x, const int (&filters)[kFilters],
                                          const Place<Bits> (&terms)[kTerms], Place<Bits> pixel,
                                          const Gather<Bits>& g) {
  Accumulator<T> gradients[kFilters];
#pragma unroll
  for (int f = 0; f < kFilters; ++f) gradients[f] = convert<Accumulator<T>>(dy[filters[f]]);
#pragma unroll
  for (int i = 0; i < kTerms; ++i) {
    const Accumulator<T> value = gather_one<kChecked>(x, pixel, terms[i], g);
#pragma unroll
    for (int f = 0; f < kFilters; ++f) {
      sums[f * kTerms + i] = multiply_add(value, gradients[f], sums[f * kTerms + i]);
    }
  }
}

// Block (split, groups, filters, terms): the terms vary fastest, so blocks that read the same pixels run
// together.
template <typename T, typename Out, int kFilters, int kTerms, typename Bits>
__global__ void __launch_bounds__(kMaxReducingWarps* kWarpSize, 2)
    gather_grad_weight(const T* __restrict__ dy, const T* __restrict__ x, Accumulator<T>* partials, Out* dw,
                       Gather<Bits> g, WeightTiling t) {
  using Acc = Accumulator<T>;
  const int members = t.term_lanes.value * t.filter_lanes.value * t.group_lanes.value;
  unsigned split = blockIdx.x;
  const Share share = share_of<kFilters, kTerms>(threadIdx.x & (members - 1), split, t);
  PhaseTaps taps[kSpatialAxes];
#pragma unroll
  for (int axis = 0; axis < kSpatialAxes; ++axis) taps[axis] = {0, -g.axes[axis].low, g.axes[axis].taps};

  // Beyond the last term, filter or group, a thread repeats that one, and its sums are dropped.
  const int group = min(share.group, t.groups - 1);
  Place<Bits> terms[kTerms];
  int filters[kFilters], unused = 0;
#pragma unroll
  for (int i = 0; i < kTerms; ++i) {
    terms[i] =
        locate_term(min(share.term + i * static_cast<int>(t.term_lanes.value), t.terms - 1), taps, g, unused);
    terms[i].offset += group * g.channels.value * g.source_channel;
  }
#pragma unroll
  for (int f = 0; f < kFilters; ++f) {
    const int filter = min(share.filter + f * static_cast<int>(t.filter_lanes.value), g.results - 1);
    filters[f] = (group * g.results + filter) * g.pixel_channel;
  }

  Acc sums[kFilters * kTerms] = {};
  const int rows = blockDim.x / members, row = threadIdx.x / members;
  const int begin = split * t.split_pixels, end = min(begin + t.split_pixels, g.pixels);
#pragma unroll 1
  for (int first = begin; first < end; first += rows) {
    unsigned pixel = min(first + row, end - 1);
    int at[kSpatialAxes];
    const Place<Bits> place = g.locate(pixel, at);
    int offset = pixel * g.pixel_image;
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) offset += at[axis] * g.axes[axis].pixel_stride;
    const bool is_interior = __all_sync(kFullWarp, g.meets_no_padding(place.spot));
    if (first + row >= end) continue;
    if (is_interior) {
      add_pixel<false>(sums, dy + offset, x, filters, terms, place, g);
    } else {
      add_pixel<true>(sums, dy + offset, x, filters, terms, place, g);
    }
  }

  interleaved_block_sums(sums, members, [&](int member, int index, Acc sum) {
    unsigned block = blockIdx.x;
    const Share first = share_of<kFilters, kTerms>(member, block, t);
    const int term = first.term + index % kTerms * t.term_lanes.value;
    const int filter = first.filter + index / kTerms * t.filter_lanes.value;
    if (term >= t.terms || filter >= g.results || first.group >= t.groups) return;
    int element = first.group * g.weight_group + filter * g.weight_result;
    locate_term(term, taps, g, element);
    store_share(sum, element, split, t.splits, partials, dw);
  });
}
