// The rest of CUDA's built-in functions. The library's kernels need none, and compile faster without them.
#pragma once

#include "cuda_runtime.h"

// For what compiles here but cannot run. The assembler objects only if the code is really used.
#define EMULATOR_REFUSE(reason) asm(".error \"not emulated: " reason "\"")

// Mathematics

// A function that the C library lacks, as an expression of the double `x`.
#define EMULATOR_DERIVED(name, expression)               \
  inline double name(double x) { return expression; }    \
  inline float name(float x) { return name(double(x)); } \
  inline float name##f(float x) { return name(double(x)); }

// The C library's `name` and `namef`, with `T` for their type of number.
#define EMULATOR_FROM_C(Result, name, parameters, arguments)    \
  namespace emulator::name##_of_double {                        \
    using T = double;                                           \
    extern "C" Result name parameters;                          \
  }                                                             \
  namespace emulator::name##_of_float {                         \
    using T = float;                                            \
    extern "C" Result name##f parameters;                       \
    inline Result name parameters { return name##f arguments; } \
  }                                                             \
  using emulator::name##_of_double::name, emulator::name##_of_float::name, emulator::name##_of_float::name##f;

// clang-format off
EMULATOR_UNARY(asinh)  EMULATOR_UNARY(acosh)  EMULATOR_UNARY(atanh) EMULATOR_UNARY(nearbyint)
EMULATOR_UNARY(lgamma) EMULATOR_UNARY(tgamma) EMULATOR_UNARY(logb)
EMULATOR_BINARY(fdim)  EMULATOR_BINARY(remainder) EMULATOR_BINARY(nextafter)
EMULATOR_FROM_C(T, ldexp, (T x, int n), (x, n))       EMULATOR_FROM_C(T, scalbn, (T x, int n), (x, n))
EMULATOR_FROM_C(T, frexp, (T x, int* n), (x, n))      EMULATOR_FROM_C(T, modf, (T x, T* whole), (x, whole))
EMULATOR_FROM_C(long, lrint, (T x), (x))              EMULATOR_FROM_C(long, lround, (T x), (x))
EMULATOR_FROM_C(long long, llrint, (T x), (x))        EMULATOR_FROM_C(long long, llround, (T x), (x))
EMULATOR_FROM_C(int, ilogb, (T x), (x))
EMULATOR_FROM_C(T, remquo, (T x, T y, int* n), (x, y, n))
    // clang-format on

    namespace emulator {
  constexpr double kRootTwo = 1.41421356237309504880, kRootPi = 1.77245385090551602730;

  // The x at which the falling function `of` has the value `y`, by bisection.
  inline double solve(double (*of)(double), double y) {
    double low = -30, high = 30, middle = 0;
    for (; low < middle && middle < high && of(middle) != y; middle = (low + high) / 2) {
      (of(middle) > y ? low : high) = middle;
    }
    return middle;
  }

  inline double minus_erf(double x) { return -erf(x); }
  inline double half_turns(double x, bool is_cosine) {
    double both[2];
    sincospi(x, both, both + 1);
    return both[is_cosine];
  }

  // Beyond 25 the factors of exp(x^2) erfc(x) leave the range of a double, and its continued fraction is
  // exact.
  inline double scaled_erfc(double x) {
    if (!(x > 25)) return exp(x * x) * erfc(x);
    double fraction = x;
    for (int k = 10; k > 0; --k) fraction = x + 0.5 * k / fraction;
    return 1 / (kRootPi * fraction);
  }

}  // namespace emulator

// The logarithms give the infinities at the ends of a domain, and NaN beyond them.
EMULATOR_DERIVED(erfinv, fabs(x) < 1 ? emulator::solve(emulator::minus_erf, -x) : -x * log(1 - fabs(x)))
EMULATOR_DERIVED(erfcinv, x > 0 && x < 2 ? emulator::solve(erfc, x) : x > 1 ? log(2 - x) : -log(x))
EMULATOR_DERIVED(erfcx, emulator::scaled_erfc(x))
EMULATOR_DERIVED(normcdf, erfc(-x / emulator::kRootTwo) / 2)
EMULATOR_DERIVED(normcdfinv, -emulator::kRootTwo* erfcinv(2 * x))
EMULATOR_DERIVED(sinpi, emulator::half_turns(x, false))
EMULATOR_DERIVED(cospi, emulator::half_turns(x, true))
EMULATOR_DERIVED(exp10, pow(10.0, x))
EMULATOR_DERIVED(rcbrt, 1 / cbrt(x))

#define EMULATOR_LENGTHS(T, f)                                                                \
  inline T rhypot##f(T x, T y) { return 1 / hypot(double(x), double(y)); }                    \
  inline T norm3d##f(T x, T y, T z) { return hypot(hypot(double(x), double(y)), double(z)); } \
  inline T norm4d##f(T x, T y, T z, T w) { return hypot(norm3d(x, y, z), double(w)); }        \
  inline T rnorm3d##f(T x, T y, T z) { return 1 / norm3d(x, y, z); }                          \
  inline T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d(x, y, z, w); }

EMULATOR_LENGTHS(double, )
EMULATOR_LENGTHS(float, f)

// A compiler joins sin and cos into a call of the C library's sincos, so ours must have another name.
#define sincos emulator_sincos
#define sincosf emulator_sincos
#define __sincosf emulator_sincos
inline void sincos(double x, double* sine, double* cosine) { *sine = sin(x), *cosine = cos(x); }
inline void sincos(float x, float* sine, float* cosine) { *sine = sin(x), *cosine = cos(x); }
inline void sincospi(float x, float* sine, float* cosine) { sincospif(x, sine, cosine); }

inline float pow(float x, int n) { return powf(x, n); }
inline double pow(double x, int n) { return pow(x, double(n)); }
inline double min(float x, double y) { return fmin(double(x), y); }
inline double min(double x, float y) { return fmin(x, double(y)); }
inline double max(float x, double y) { return fmax(double(x), y); }
inline double max(double x, float y) { return fmax(x, double(y)); }
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }
inline unsigned umin(unsigned x, unsigned y) { return min(x, y); }
inline unsigned umax(unsigned x, unsigned y) { return max(x, y); }
inline long long llmin(long long x, long long y) { return min(x, y); }
inline long long llmax(long long x, long long y) { return max(x, y); }
inline float nanf(const char*) { return __builtin_nanf(""); }
inline double nan(const char*) { return __builtin_nan(""); }

inline float fdividef(float x, float y) { return x / y; }
inline float __exp10f(float x) { return exp10f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline float __frsqrt_rn(float x) { return rsqrt(double(x)); }
inline double __dsub_rn(double x, double y) { return x - y; }
inline double __ddiv_rn(double x, double y) { return x / y; }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }

// Conversions and integers

namespace emulator {

// As on a GPU, a whole number that is out of range gives the nearest end.
template <typename Integer>
Integer saturate(double whole) {
  constexpr Integer kLowest = Integer(-1) < 0 ? Integer(1) << (8 * sizeof(Integer) - 1) : 0,
                    kHighest = ~kLowest;
  return isnan(whole)                ? 0
         : whole <= kLowest          ? kLowest
         : whole >= double(kHighest) ? kHighest
                                     : Integer(whole);
}

// To nearest, with ties away from zero.
inline float round_to_tf32(float x) {
  return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000) : x;
}

}  // namespace emulator

#define EMULATOR_TO_INTEGER(Real, Integer, name)                                             \
  inline Integer name##_rn(Real x) { return emulator::saturate<Integer>(rint(double(x))); }  \
  inline Integer name##_rz(Real x) { return emulator::saturate<Integer>(trunc(double(x))); } \
  inline Integer name##_ru(Real x) { return emulator::saturate<Integer>(ceil(double(x))); }  \
  inline Integer name##_rd(Real x) { return emulator::saturate<Integer>(floor(double(x))); }

EMULATOR_TO_INTEGER(float, int, __float2int)
EMULATOR_TO_INTEGER(float, unsigned, __float2uint)
EMULATOR_TO_INTEGER(float, long long, __float2ll)
EMULATOR_TO_INTEGER(float, unsigned long long, __float2ull)
EMULATOR_TO_INTEGER(double, unsigned, __double2uint)
EMULATOR_TO_INTEGER(double, int, __double2int)
EMULATOR_TO_INTEGER(double, long long, __double2ll)
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }
inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }
inline double __ll2double_rn(long long x) { return x; }
inline float __double2float_rn(double x) { return x; }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(high * (1ll << 32) | unsigned(low));
}

inline int __mul24(int x, int y) { return (int(x * 256u) >> 8) * (int(y * 256u) >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline long long __mul64hi(long long x, long long y) { return static_cast<__int128>(x) * y >> 64; }
inline unsigned __sad(int x, int y, unsigned z) { return z + (x < y ? y - x : x - y); }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return z + (x < y ? y - x : x - y); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (static_cast<unsigned long long>(high) << 32 | low) >> shift % 32;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (static_cast<unsigned long long>(high) << 32 | low) << shift % 32 >> 32;
}
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline int __dp4a(int x, int y, int sum) {
  for (int bit = 0; bit < 32; bit += 8) sum += (signed char)(x >> bit) * (signed char)(y >> bit);
  return sum;
}
inline unsigned __dp4a(unsigned x, unsigned y, unsigned sum) {
  for (int bit = 0; bit < 32; bit += 8) sum += (x >> bit & 0xff) * (y >> bit & 0xff);
  return sum;
}

// Warps

namespace emulator {

template <typename T>
unsigned match(const char* name, unsigned mask, T value, unsigned* lanes) {
  unsigned long long bits = 0, all[kWarpLanes];
  __builtin_memcpy(&bits, &value, sizeof(T));
  *lanes = emulator_gather(name, mask, bits, all);
  unsigned equal = 0;
  for (int lane = 0; lane < kWarpLanes; ++lane)
    equal |= unsigned((*lanes >> lane & 1) && all[lane] == bits) << lane;
  return equal;
}

}  // namespace emulator

template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned lanes;
  return emulator::match("__match_any_sync", mask, value, &lanes);
}

template <typename T>
unsigned __match_all_sync(unsigned mask, T value, int* are_equal) {
  unsigned lanes;
  const unsigned equal = emulator::match("__match_all_sync", mask, value, &lanes);
  *are_equal = equal == lanes;
  return equal == lanes ? mask : 0;
}

#define EMULATOR_REDUCTION(name, T, combined)                                                      \
  inline T name(unsigned mask, T total) {                                                          \
    unsigned long long all[emulator::kWarpLanes];                                                  \
    unsigned others = emulator_gather(#name, mask, total, all) & ~(1u << emulator::position.lane); \
    for (; others != 0; others &= others - 1) {                                                    \
      const T value = all[__ffs(others) - 1];                                                      \
      total = combined;                                                                            \
    }                                                                                              \
    return total;                                                                                  \
  }

#if __CUDA_ARCH__ >= 800
EMULATOR_REDUCTION(__reduce_add_sync, int, total + value)
EMULATOR_REDUCTION(__reduce_min_sync, int, min(total, value))
EMULATOR_REDUCTION(__reduce_max_sync, int, max(total, value))
EMULATOR_REDUCTION(__reduce_add_sync, unsigned, total + value)
EMULATOR_REDUCTION(__reduce_min_sync, unsigned, min(total, value))
EMULATOR_REDUCTION(__reduce_max_sync, unsigned, max(total, value))
EMULATOR_REDUCTION(__reduce_and_sync, unsigned, total& value)
EMULATOR_REDUCTION(__reduce_or_sync, unsigned, total | value)
EMULATOR_REDUCTION(__reduce_xor_sync, unsigned, total ^ value)
#endif

// Time is not modelled. The clock only advances, so that a loop that waits for it ends.
inline long long clock64() {
  static long long ticks = 0;
  return ticks += 1000;
}
inline long clock() { return clock64(); }
inline void __nanosleep(unsigned) {}

// Memory

// clang-format off
EMULATOR_VECTORS(long, long)
EMULATOR_VECTORS(ulong, unsigned long)
// clang-format on

inline size_t __cvta_generic_to_shared(const void* pointer) { return emulator_shared_address(pointer); }
inline void* __cvta_shared_to_generic(size_t address) { return emulator_shared_pointer(address); }
inline unsigned __isShared(const void* pointer) { return emulator_is_shared(pointer); }
inline unsigned __isGlobal(const void* pointer) { return !emulator_is_shared(pointer); }
inline size_t __cvta_generic_to_global(const void* pointer) { return reinterpret_cast<size_t>(pointer); }
#define __builtin_assume(...) void()

// There are no caches to give hints to, and an atomic's scope makes no difference.
#define __ldca __ldg
#define __ldcg __ldg
#define __ldcs __ldg
#define __ldlu __ldg
#define __ldcv __ldg
#define __stcg __stwb
#define __stcs __stwb
#define __stwt __stwb

template <typename T, typename Value>
void __stwb(T* address, Value value) {
  *address = value;
}

#define EMULATOR_SCOPES(name)                     \
  template <typename T, typename... Values>       \
  T name##_block(T* address, Values... values) {  \
    return name(address, values...);              \
  }                                               \
  template <typename T, typename... Values>       \
  T name##_system(T* address, Values... values) { \
    return name(address, values...);              \
  }

// clang-format off
EMULATOR_SCOPES(atomicAdd) EMULATOR_SCOPES(atomicSub) EMULATOR_SCOPES(atomicMin) EMULATOR_SCOPES(atomicMax)
EMULATOR_SCOPES(atomicAnd) EMULATOR_SCOPES(atomicOr)  EMULATOR_SCOPES(atomicXor) EMULATOR_SCOPES(atomicExch)
EMULATOR_SCOPES(atomicInc) EMULATOR_SCOPES(atomicDec) EMULATOR_SCOPES(atomicCAS)
    // clang-format on
