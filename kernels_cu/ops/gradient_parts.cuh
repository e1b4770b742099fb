// A product of 16-bit dy and a float32 slope does not fit 16 bits. To stay on tensor cores without rounding
// it, it is written as parts that add up to it, each as a channel of its own:
//
//     dz of channel k  =  channel 2k  +  channel 2k + 1
//
// The input gradient then meets each filter twice, and the weight gradient has two filters to add up.
#pragma once

#include "numeric.cuh"

// float16 has so few exponents that its parts would overflow or vanish. So they are scaled by powers of two,
// which is exact: dz = (large part + small part / small) / whole. bfloat16 needs no scales.
struct PartScales {
  float of_dx;  // 1 / (whole * small). It comes first, as dx's epilogue reads it too.
  float whole, small;

  static __device__ __forceinline__ PartScales from(const float* scales) {
    return scales ? PartScales{scales[0], scales[1], scales[2]} : PartScales{1, 1, 1};
  }
};

// Each part is what the earlier ones left over. An Inf or a NaN is all in the first.
template <int kParts, typename T>
__device__ __forceinline__ void split(float dz, PartScales scales, T* parts) {
  float rest = dz * scales.whole;
  // The first part is 0 only if dz is, or its product with an Inf would be a NaN.
  constexpr float kLeastHalf = 0x1p-24f;
  const bool would_vanish = kSame<T, __half> && rest != 0 && fabsf(rest) < kLeastHalf;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    parts[part] = convert<T>(part == 0 && would_vanish ? copysignf(kLeastHalf, rest) : rest);
    const float taken = convert<float>(parts[part]);
    rest = is_finite(taken) ? (rest - taken) * scales.small : 0;
  }
}
