// What happens to a finished sum before its one rounding: activation(sum + bias + residual).
//
// The bias, the residual and ReLU are run-time choices, to keep the compiled variants few. Any other
// activation is compiled in, so that no kernel holds the code of one that it does not use. So is what a
// training step keeps for its pullback: the activation's slopes, or a mask where that says as much.
// plan/epilogue.py defines these two macros in front of a kernel's source.
#pragma once

#include "activations.cuh"
#include "bundle.cuh"

#ifndef REFCONV_ACTIVATION
#define REFCONV_ACTIVATION kNoActivation
#define REFCONV_SLOPE void
#endif
constexpr int kCompiledActivation = REFCONV_ACTIVATION;
using KeptSlope = REFCONV_SLOPE;
// In the place of an activation, a pullback may have the sums multiplied by the one number at `slopes`.
constexpr int kScaled = -1;

// A bias or residual holds either the operands' type or, if it is "wide", the accumulator's.
struct EpilogueFlags {
  int activation, wide_bias, wide_residual;
  double leak;
};

// Only real floats have activations, and the host refuses one for any other type.
template <typename Acc>
__device__ __forceinline__ Acc relu(Acc z) {
  if constexpr (kSame<Acc, float> || kSame<Acc, double>) z = Activation<kRelu>::at(z, z).value;
  return z;
}

template <typename Acc, int kCount>
__device__ __forceinline__ Bundle<Acc, kCount> relu(Bundle<Acc, kCount> z) {
  return each_channel<kCount>([&](int i) { return relu(z.channels[i]); });
}

// T may be a Bundle, and offsets then count bundles.
template <typename T>
struct Epilogue {
  using Acc = Accumulator<T>;
  const void* bias;      // null if there is none
  const void* residual;  // likewise. It may be the result itself, so read it before the result is stored.
  void* slopes;          // They lie as the residual does or, with none, as the result does.
  EpilogueFlags flags;

  // The value that a sum of this channel starts from.
  __device__ __forceinline__ Acc start(Int64 channel) const {
    return bias ? read(bias, channel, flags.wide_bias) : Acc{};
  }

  // A pullback that computes the slopes again keeps only the bias, in their place.
  __device__ __forceinline__ void keep_bias(Int64 channel) const {
    if (kSame<KeptSlope, void> && kCompiledActivation != kScaled && slopes)
      static_cast<Acc*>(slopes)[channel] = start(channel);
  }

  // Adds the residual to the sums from `offset` on, which is a multiple of kCount, and activates them.
  template <int kCount>
  __device__ __forceinline__ void finish(Acc* sums, Int64 offset) const {
    if (residual) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] = sums[i] + read(residual, offset + i, flags.wide_residual);
    }
    activate<kCount>(sums, offset);
  }

  __device__ __forceinline__ Acc finish(Acc sum, Int64 offset) const {
    finish<1>(&sum, offset);
    return sum;
  }

  __device__ __forceinline__ bool is_activated() const {
    return kCompiledActivation != kNoActivation || flags.activation == kRelu;
  }

  __device__ __forceinline__ float factor() const { return __ldg(static_cast<const float*>(slopes)); }

  // The second half of `finish`, for a kernel that adds the residual in its own way. With an offset below 0,
  // the sums are not going to be stored, and neither are their slopes.
  template <int kCount, int kCode = kCompiledActivation, typename Slope = KeptSlope>
  __device__ __forceinline__ void activate(Acc* z, Int64 offset) const {
    constexpr int kChannels = kChannelsIn<T>;
    if constexpr (kCode == kScaled) {
      const float factor = this->factor();
#pragma unroll
      for (int i = 0; i < kCount * kChannels; ++i) channel_of(z[i / kChannels], i % kChannels) *= factor;
    } else if constexpr (kCode != kNoActivation) {
      const auto found = each_channel<kCount * kChannels>([&](int i) {
        auto& value = channel_of(z[i / kChannels], i % kChannels);
        const auto activated = Activation<kCode>::at(value, static_cast<decltype(+value)>(flags.leak));
        value = activated.value;
        return activated.slope;
      });
      if constexpr (!kSame<Slope, void>) {
        using Slopes = Bundle<Slope, kCount * kChannels>;
        if (offset >= 0)
          *reinterpret_cast<Slopes*>(static_cast<Slope*>(slopes) + offset * kChannels) =
              convert<Slopes>(found);
      }
    } else if (flags.activation == kRelu) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) z[i] = relu(z[i]);
    }
  }

  static __device__ __forceinline__ Acc read(const void* array, Int64 offset, bool wide) {
    if (kSame<T, Acc> || wide) return static_cast<const Acc*>(array)[offset];
    return convert<Acc>(static_cast<const T*>(array)[offset]);
  }
};
