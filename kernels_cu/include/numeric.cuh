// The element types, what each accumulates in, and conversions that round once.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using Int64 = long long;

template <typename Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real real, imag;
};

template <typename Real>
__device__ Complex<Real> operator+(Complex<Real> a, Complex<Real> b) {
  return {a.real + b.real, a.imag + b.imag};
}

template <typename Real>
__device__ Complex<Real> operator*(Complex<Real> a, Complex<Real> b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

// NVRTC has no <type_traits>.
template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;

template <typename T>
constexpr bool kIsComplex = kSame<T, Complex<float>> || kSame<T, Complex<double>>;
template <typename T>
constexpr bool kIsHalf = kSame<T, __half> || kSame<T, __nv_bfloat16>;

template <typename T, bool = kIsHalf<T>>
struct AccumulatorOf {
  using Type = T;
};
template <typename T>
struct AccumulatorOf<T, true> {
  using Type = float;
};

// Sums of 16-bit values are kept in float32; every other type accumulates in itself.
template <typename T>
using Accumulator = typename AccumulatorOf<T>::Type;

template <typename To, typename From>
__device__ __forceinline__ To convert(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kIsComplex<To> && kIsComplex<From>) {
    using Real = decltype(To::real);
    return {convert<Real>(value.real), convert<Real>(value.imag)};
  } else if constexpr (kIsComplex<To>) {
    return {convert<decltype(To::real)>(value), 0};
  } else if constexpr (kSame<From, __half>) {
    return convert<To>(__half2float(value));
  } else if constexpr (kSame<From, __nv_bfloat16>) {
    return convert<To>(__bfloat162float(value));
  } else if constexpr (kSame<To, __half>) {
    // A detour through float would round a double twice.
    return kSame<From, float> ? __float2half_rn(value) : __double2half(value);
  } else if constexpr (kSame<To, __nv_bfloat16>) {
    return kSame<From, float> ? __float2bfloat16_rn(value) : __double2bfloat16(value);
  } else {
    return static_cast<To>(value);
  }
}

// Four fused multiply-adds for complex numbers, where `sum + a * b` would take six instructions.
template <typename Acc>
__device__ __forceinline__ Acc multiply_add(Acc a, Acc b, Acc sum) {
  if constexpr (kIsComplex<Acc>) {
    return {sum.real + a.real * b.real - a.imag * b.imag, sum.imag + a.real * b.imag + a.imag * b.real};
  } else {
    return sum + a * b;
  }
}

template <typename T>
__device__ __forceinline__ T conjugate(T value) {
  if constexpr (kIsComplex<T>) value.imag = -value.imag;
  return value;
}

template <typename T>
__device__ __forceinline__ bool is_finite(T value) {
  if constexpr (kIsComplex<T>) {
    return is_finite(value.real) && is_finite(value.imag);
  } else if constexpr (kSame<T, Int64>) {
    return true;
  } else {
    return isfinite(value);
  }
}
