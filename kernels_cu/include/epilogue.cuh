// What happens to a finished sum before its one rounding: activation(sum + bias + residual).
// All three are run-time choices, to keep the compiled variants few.
#pragma once

#include "activations.cuh"
#include "bundle.cuh"

// Only real floats have activations, and the host refuses one for any other type.
template <typename Acc, int kCode>
__device__ __forceinline__ Acc activate(Acc z, Activation<kCode> activation) {
  if constexpr (kSame<Acc, float> || kSame<Acc, double>) z = activation.at(z, z).value;
  return z;
}

template <typename Acc, int kCount, int kCode>
__device__ __forceinline__ Bundle<Acc, kCount> activate(Bundle<Acc, kCount> z, Activation<kCode> activation) {
  return each_channel<kCount>([&](int i) { return activate(z.channels[i], activation); });
}

// Several values share the one branch that picks the activation.
template <int kCode = 1, typename Acc, int kCount>
__device__ __forceinline__ void activate_all(Acc (&z)[kCount], int code) {
  if constexpr (kIsActivation<kCode>) {
    if (code != kCode) return activate_all<kCode + 1>(z, code);
#pragma unroll
    for (Acc& value : z) value = activate(value, Activation<kCode>{});
  }
}

template <typename Acc>
__device__ __forceinline__ Acc activate(Acc z, int code) {
  Acc one[] = {z};
  activate_all(one, code);
  return one[0];
}

// A bias or residual holds either the operands' type or, if it is "wide", the accumulator's.
struct EpilogueFlags {
  int activation, wide_bias, wide_residual;
};

template <typename T>
struct Epilogue {
  using Acc = Accumulator<T>;
  const void* bias;      // null if there is none
  const void* residual;  // likewise
  EpilogueFlags flags;

  // The value that a sum of this channel starts from.
  __device__ __forceinline__ Acc start(Int64 channel) const {
    return bias ? read(bias, channel, flags.wide_bias) : Acc{};
  }

  __device__ __forceinline__ Acc finish(Acc sum, Int64 residual_offset) const {
    if (residual) sum = sum + read(residual, residual_offset, flags.wide_residual);
    return activate(sum, flags.activation);
  }

  static __device__ __forceinline__ Acc read(const void* array, Int64 offset, bool wide) {
    if (kSame<T, Acc> || wide) return static_cast<const Acc*>(array)[offset];
    return convert<Acc>(static_cast<const T*>(array)[offset]);
  }
};
