// The activations. Each is the twin of a row of refconv/activations.py, and keeps a NaN in z a NaN.
//
// They are numbered from 1 without a gap. The host reads each one's number and name from its first line.
#pragma once

#include "numeric.cuh"

constexpr int kNoActivation = 0;

// The value at z, and dy times the slope there. The compiler drops whichever a kernel does not use.
template <typename Real, typename Gradient>
struct Activated {
  Real value;
  Gradient gradient;
};

template <int kCode>
struct Activation;

// The hardware's approximations are good to a few units in the last place, and need no branches.
__device__ __forceinline__ float sigmoid(float z) { return __fdividef(1, 1 + __expf(-z)); }
__device__ __forceinline__ double sigmoid(double z) { return 1 / (1 + exp(-z)); }

template <>
struct Activation<1> {  // "relu"
  template <typename Real, typename Gradient>
  static __device__ __forceinline__ Activated<Real, Gradient> at(Real z, Gradient dy) {
    return {z < 0 ? 0 : z, z <= 0 ? 0 : dy};  // fmax(z, 0) would lose a NaN.
  }
};

template <>
struct Activation<2> {  // "silu"
  template <typename Real, typename Gradient>
  static __device__ __forceinline__ Activated<Real, Gradient> at(Real z, Gradient dy) {
    const Real s = sigmoid(z);
    return {z * s, static_cast<Gradient>(dy * s * (1 + z * (1 - s)))};
  }
};

template <int kCode, typename = decltype(sizeof(int))>
constexpr bool kIsActivation = false;
template <int kCode>
constexpr bool kIsActivation<kCode, decltype(sizeof(Activation<kCode>))> = true;

// dy times the slope at z, for the activation with this code.
template <int kCode = 1, typename Real, typename Gradient>
__device__ __forceinline__ Gradient times_slope(Gradient dy, Real z, int code) {
  if constexpr (kIsActivation<kCode>) {
    return code == kCode ? Activation<kCode>::at(z, dy).gradient : times_slope<kCode + 1>(dy, z, code);
  } else {
    return dy;
  }
}
