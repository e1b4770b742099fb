// The two 16-bit floating-point types, which differ only in how they divide their bits:
//
//   __half          sign | 5 exponent | 10 fraction
//   __nv_bfloat16   sign | 8 exponent |  7 fraction
//
// A double holds every value of both, and of float and int. So everything computes in double and is then
// rounded by the one function, `emulator_round16`.
#pragma once

#include "cuda_runtime.h"

namespace emulator {

// x * y + z, for 16-bit operands. The product is exact. A sum that is not has its last bit set ("rounded to
// odd"), so that it cannot be mistaken for a tie when it is rounded again to 16 bits.
inline double fma_to_odd(double x, double y, double z) {
  const double product = x * y, sum = product + z;
  const double error = fabs(product) > fabs(z) ? z - (sum - product) : product - (sum - z);
  if (error == 0 || !isfinite(sum)) return sum;
  const bool overshot = (error < 0) != (sum < 0);
  return __longlong_as_double((__double_as_longlong(sum) - overshot) | 1);
}

}  // namespace emulator

#define EMULATOR_OPERATOR(Scalar, Pair, op, name)                                  \
  inline Scalar operator op(Scalar x, Scalar y) { return double(x) op double(y); } \
  inline Pair operator op(Pair a, Pair b) { return {a.x op b.x, a.y op b.y}; }     \
  inline Scalar& operator op## = (Scalar & x, Scalar y) { return x = x op y; }     \
  inline Pair& operator op## = (Pair & a, Pair b) { return a = a op b; }           \
  inline Scalar name(Scalar x, Scalar y) { return x op y; }

#define EMULATOR_COMPARISON(Scalar, op, name)                                  \
  inline bool operator op(Scalar x, Scalar y) { return float(x) op float(y); } \
  inline bool name(Scalar x, Scalar y) { return x op y; }

// Defines a 16-bit type, its pair, and the functions that CUDA has for both. `name` is how the conversion
// functions spell the type.
// clang-format off
#define EMULATOR_FLOAT16(Scalar, Pair, name, kFractionBits)                                                 \
  struct Scalar {                                                                                           \
    unsigned short __x;                                                                                     \
    Scalar() = default;                                                                                     \
    Scalar(double value) : __x(emulator_round16(value, kFractionBits)) {}                                   \
    Scalar(float value) : Scalar(double(value)) {}                                                          \
    Scalar(int value) : Scalar(double(value)) {}                                                            \
    Scalar(unsigned value) : Scalar(double(value)) {}                                                       \
    Scalar(long long value) : Scalar(double(value)) {}                                                      \
    Scalar(long value) : Scalar(double(value)) {}                                                           \
    Scalar(unsigned long value) : Scalar(double(value)) {}                                                  \
    operator float() const { return emulator_widen16(__x, kFractionBits); }                                 \
  };                                                                                                        \
  struct alignas(4) Pair { Scalar x, y; EMULATOR_PAIR_CONSTRUCTORS(Scalar, Pair) };                         \
                                                                                                            \
  inline Scalar __float2##name(float x) { return x; }                                                       \
  inline Scalar __float2##name##_rn(float x) { return x; }                                                  \
  inline Scalar __double2##name(double x) { return x; }                                                     \
  inline Scalar __int2##name##_rn(int x) { return x; }                                                      \
  inline float __##name##2float(Scalar x) { return x; }                                                     \
  inline unsigned short __##name##_as_ushort(Scalar x) { return x.__x; }                                    \
  inline short __##name##_as_short(Scalar x) { return x.__x; }                                              \
  inline Scalar __ushort_as_##name(unsigned short bits) { Scalar x; x.__x = bits; return x; }               \
  inline Scalar __short_as_##name(short bits) { return __ushort_as_##name(bits); }                          \
                                                                                                            \
  inline Pair make_##name##2(Scalar x, Scalar y) { return {x, y}; }                                         \
  inline Pair __halves2##name##2(Scalar x, Scalar y) { return {x, y}; }                                     \
  inline Pair __##name##2##name##2(Scalar x) { return {x, x}; }                                             \
  inline Pair __float2##name##2_rn(float x) { return {x, x}; }                                              \
  inline Pair __floats2##name##2_rn(float x, float y) { return {x, y}; }                                    \
  inline Pair __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                                        \
  inline float2 __##name##22float2(Pair a) { return {a.x, a.y}; }                                           \
  inline Scalar __low2##name(Pair a) { return a.x; }                                                        \
  inline Scalar __high2##name(Pair a) { return a.y; }                                                       \
  inline float __low2float(Pair a) { return a.x; }                                                          \
  inline float __high2float(Pair a) { return a.y; }                                                         \
                                                                                                            \
  EMULATOR_OPERATOR(Scalar, Pair, +, __hadd)  EMULATOR_OPERATOR(Scalar, Pair, -, __hsub)                    \
  EMULATOR_OPERATOR(Scalar, Pair, *, __hmul)  EMULATOR_OPERATOR(Scalar, Pair, /, __hdiv)                    \
  EMULATOR_COMPARISON(Scalar, <, __hlt)       EMULATOR_COMPARISON(Scalar, <=, __hle)                        \
  EMULATOR_COMPARISON(Scalar, >, __hgt)       EMULATOR_COMPARISON(Scalar, >=, __hge)                        \
  EMULATOR_COMPARISON(Scalar, ==, __heq)      EMULATOR_COMPARISON(Scalar, !=, __hneu)                       \
  inline Scalar operator-(Scalar x) { return -float(x); }                                                   \
  inline Scalar __hneg(Scalar x) { return -x; }                                                             \
  inline Scalar __habs(Scalar x) { return fabsf(x); }                                                       \
  inline Scalar __hmin(Scalar x, Scalar y) { return fminf(x, y); }                                          \
  inline Scalar __hmax(Scalar x, Scalar y) { return fmaxf(x, y); }                                          \
  inline bool __hisnan(Scalar x) { return isnan(float(x)); }                                                \
  inline Scalar __hfma(Scalar x, Scalar y, Scalar z) { return emulator::fma_to_odd(x, y, z); }              \
  inline Pair __hadd2(Pair a, Pair b) { return a + b; }                                                     \
  inline Pair __hsub2(Pair a, Pair b) { return a - b; }                                                     \
  inline Pair __hmul2(Pair a, Pair b) { return a * b; }                                                     \
  inline Pair __hfma2(Pair a, Pair b, Pair c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }    \
  EMULATOR_ATOMIC(atomicAdd, Scalar, old + value)                                                           \
  EMULATOR_ATOMIC(atomicAdd, Pair, old + value)                                                             \
  EMULATOR_FLOAT16_INTRINSICS(Scalar, Pair, name)

// As with intrinsics.h, the library's kernels go without these.
#ifdef REFCONV_USERS_KERNEL
#define EMULATOR_PAIR_CONSTRUCTORS(Scalar, Pair) Pair() = default; Pair(Scalar x, Scalar y) : x(x), y(y) {}

#define EMULATOR_ROUNDED(Scalar, Pair, name, expression)                                                    \
  inline Scalar h##name(Scalar value) { const double x = value; return expression; }                        \
  inline Pair h2##name(Pair a) { return {h##name(a.x), h##name(a.y)}; }

#define EMULATOR_FLOAT16_INTRINSICS(Scalar, Pair, name)                                                     \
  EMULATOR_ROUNDED(Scalar, Pair, exp, exp(x))       EMULATOR_ROUNDED(Scalar, Pair, exp2, exp2(x))           \
  EMULATOR_ROUNDED(Scalar, Pair, log, log(x))       EMULATOR_ROUNDED(Scalar, Pair, log2, log2(x))           \
  EMULATOR_ROUNDED(Scalar, Pair, sin, sin(x))       EMULATOR_ROUNDED(Scalar, Pair, cos, cos(x))             \
  EMULATOR_ROUNDED(Scalar, Pair, sqrt, sqrt(x))     EMULATOR_ROUNDED(Scalar, Pair, rsqrt, rsqrt(x))         \
  EMULATOR_ROUNDED(Scalar, Pair, rcp, 1 / x)        EMULATOR_ROUNDED(Scalar, Pair, rint, rint(x))           \
  EMULATOR_ROUNDED(Scalar, Pair, floor, floor(x))   EMULATOR_ROUNDED(Scalar, Pair, ceil, ceil(x))           \
  EMULATOR_ROUNDED(Scalar, Pair, trunc, trunc(x))   EMULATOR_ROUNDED(Scalar, Pair, tanh, tanh(x))           \
  EMULATOR_TO_INTEGER(Scalar, int, __##name##2int)                                                          \
  inline Scalar __uint2##name##_rn(unsigned x) { return x; }                                                \
  inline Scalar& operator++(Scalar& x) { return x += Scalar(1); }                                           \
  inline Scalar __hfma_relu(Scalar x, Scalar y, Scalar z) { x = __hfma(x, y, z); return float(x) < 0 ? Scalar(0) : x; } \
  inline bool __hne(Scalar x, Scalar y) { return x < y || x > y; }                                          \
  inline int __hisinf(Scalar x) { return isinf(float(x)) ? (float(x) < 0 ? -1 : 1) : 0; }                   \
  inline Pair operator-(Pair a) { return {-a.x, -a.y}; }                                                    \
  inline Pair __hneg2(Pair a) { return -a; }                                                                \
  inline Pair __habs2(Pair a) { return {__habs(a.x), __habs(a.y)}; }                                        \
  inline Pair __h2div(Pair a, Pair b) { return a / b; }                                                     \
  inline Pair __hmin2(Pair a, Pair b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }                      \
  inline Pair __hmax2(Pair a, Pair b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }                      \
  inline Pair __lowhigh2highlow(Pair a) { return {a.y, a.x}; }                                              \
  inline Pair __low2##name##2(Pair a) { return {a.x, a.x}; }                                                \
  inline Pair __high2##name##2(Pair a) { return {a.y, a.y}; }
#else
#define EMULATOR_PAIR_CONSTRUCTORS(Scalar, Pair)
#define EMULATOR_FLOAT16_INTRINSICS(Scalar, Pair, name)
#endif
// clang-format on
