// Neighbouring channels of a channels-last array, treated as one number.
//
// A depthwise convolution does the same thing to every channel. So a kernel that is written for one
// element type handles several channels to a thread, with wide loads, when it is given a Bundle instead.
#pragma once

#include "numeric.cuh"

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Bundle {
  using Element = T;
  T channels[kCount];
};

template <typename T, int kCount>
struct AccumulatorOf<Bundle<T, kCount>, false> {
  using Type = Bundle<Accumulator<T>, kCount>;
};

// A bundle of one is the element itself.
template <typename T, int kCount>
struct BundleOf {
  using Type = Bundle<T, kCount>;
};
template <typename T>
struct BundleOf<T, 1> {
  using Type = T;
};
template <typename T, int kCount>
using Bundled = typename BundleOf<T, kCount>::Type;

template <typename T>
constexpr int kChannelsIn = 1;
template <typename T, int kCount>
constexpr int kChannelsIn<Bundle<T, kCount>> = kCount;

template <typename Value>
__device__ __forceinline__ auto& channel_of(Value& value, int channel) {
  if constexpr (kChannelsIn<Value> == 1) {
    return value;
  } else {
    return value.channels[channel];
  }
}

// The bundle whose channel i is make(i).
template <int kCount, typename Make>
__device__ __forceinline__ auto each_channel(Make make) {
  Bundle<decltype(make(0)), kCount> bundle;
#pragma unroll
  for (int i = 0; i < kCount; ++i) bundle.channels[i] = make(i);
  return bundle;
}

template <typename T, int kCount>
__device__ __forceinline__ Bundle<T, kCount> operator+(Bundle<T, kCount> a, Bundle<T, kCount> b) {
  return each_channel<kCount>([&](int i) { return a.channels[i] + b.channels[i]; });
}

template <typename T, int kCount>
__device__ __forceinline__ Bundle<T, kCount> operator*(Bundle<T, kCount> a, Bundle<T, kCount> b) {
  return each_channel<kCount>([&](int i) { return a.channels[i] * b.channels[i]; });
}

template <typename To, typename From, int kCount>
__device__ __forceinline__ To convert(Bundle<From, kCount> value) {
  return each_channel<kCount>([&](int i) { return convert<typename To::Element>(value.channels[i]); });
}

// False also if the channels' sum overflows.
template <typename T, int kCount>
__device__ __forceinline__ bool is_finite(Bundle<T, kCount> value) {
  T total = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) total = total + value.channels[i];
  return is_finite(total);
}
