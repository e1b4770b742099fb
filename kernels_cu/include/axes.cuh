// Five numbers, one for each axis of (N, C, depth, height, width): a shape, strides or a position.
// Lower ranks have leading spatial axes of size 1.
//
// `Index` is int when every offset fits, because 64-bit arithmetic takes several instructions.
#pragma once

constexpr int kSpatialAxes = 3;
constexpr int kAxes = 2 + kSpatialAxes;

template <typename Index>
struct Axes {
  Index along[kAxes];

  __device__ Index& operator[](int axis) { return along[axis]; }
  __device__ Index operator[](int axis) const { return along[axis]; }
};

template <typename Index>
__device__ __forceinline__ Index offset_of(const Axes<Index>& position, const Axes<Index>& strides) {
  Index offset = 0;
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) offset += position[axis] * strides[axis];
  return offset;
}

// Splits `index` as `quotient * size + remainder`: keeps the quotient and returns the remainder.
template <typename Index, typename Size>
__device__ __forceinline__ Index peel(Index& index, Size size) {
  const Index remainder = index % size;
  index /= size;
  return remainder;
}

// Division by a run-time constant takes some twenty instructions. With a reciprocal from the host
// (structs.divisor) it takes three. Dividends are below 2^31.
struct Divisor {
  unsigned value, reciprocal, shift;

  __device__ __forceinline__ unsigned divide(unsigned n) const {
    return (__umulhi(n, reciprocal) + n) >> shift;
  }
};

__device__ __forceinline__ unsigned peel(unsigned& index, Divisor size) {
  const unsigned whole = index;
  index = size.divide(whole);
  return whole - index * size.value;
}

// The position of element number `index`. Neighbouring indices are neighbours along the last axis or,
// if `channels_last`, along the channel axis, so that a warp's stores fall together.
template <typename Index>
__device__ __forceinline__ Axes<Index> position_of(Index index, const Axes<Index>& shape,
                                                   bool channels_last = false) {
  Axes<Index> position = {};
  if (channels_last) position[1] = peel(index, shape[1]);
#pragma unroll
  for (int axis = kAxes - 1; axis >= 2; --axis) position[axis] = peel(index, shape[axis]);
  if (!channels_last) position[1] = peel(index, shape[1]);
  position[0] = index;
  return position;
}

template <typename Index>
__device__ __forceinline__ Index global_thread() {
  return static_cast<Index>(blockIdx.x) * static_cast<Index>(blockDim.x) + static_cast<Index>(threadIdx.x);
}

template <typename Index>
__device__ __forceinline__ bool within(Index position, Index size) {
  return position >= 0 && position < size;
}
