// Device mathematics, from the host's C library. Fast intrinsics such as `__expf` give the accurate result.
#pragma once

namespace emulator {

template <typename To, typename From>
To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

}  // namespace emulator

// C's `name` and `namef`, and C++'s overload of `name` for float.
#define EMULATOR_UNARY(name)       \
  extern "C" double name(double);  \
  extern "C" float name##f(float); \
  inline float name(float x) { return name##f(x); }

#define EMULATOR_BINARY(name)             \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float); \
  inline float name(float x, float y) { return name##f(x, y); }

#define EMULATOR_MIN_MAX(Result, X, Y)                  \
  inline Result min(X x, Y y) { return y < x ? y : x; } \
  inline Result max(X x, Y y) { return y > x ? y : x; }

// As in CUDA, a signed and an unsigned argument of one width compare as unsigned.
#define EMULATOR_INTEGER(T)                            \
  EMULATOR_MIN_MAX(T, T, T)                            \
  EMULATOR_MIN_MAX(unsigned T, unsigned T, unsigned T) \
  EMULATOR_MIN_MAX(unsigned T, T, unsigned T)          \
  EMULATOR_MIN_MAX(unsigned T, unsigned T, T)          \
  inline T abs(T x) { return x < 0 ? -x : x; }

#define EMULATOR_REAL(T)                                      \
  inline T min(T x, T y) { return fmin(x, y); }               \
  inline T max(T x, T y) { return fmax(x, y); }               \
  inline T abs(T x) { return fabs(x); }                       \
  inline T rsqrt(T x) { return 1 / sqrt(x); }                 \
  inline bool isnan(T x) { return __builtin_isnan(x); }       \
  inline bool isinf(T x) { return __builtin_isinf(x); }       \
  inline bool isfinite(T x) { return __builtin_isfinite(x); } \
  inline bool signbit(T x) { return __builtin_signbit(x); }

// clang-format off
EMULATOR_UNARY(fabs)  EMULATOR_UNARY(sqrt)  EMULATOR_UNARY(cbrt)  EMULATOR_UNARY(erf)   EMULATOR_UNARY(erfc)
EMULATOR_UNARY(exp)   EMULATOR_UNARY(exp2)  EMULATOR_UNARY(expm1) EMULATOR_UNARY(sinh)  EMULATOR_UNARY(cosh)
EMULATOR_UNARY(log)   EMULATOR_UNARY(log2)  EMULATOR_UNARY(log10) EMULATOR_UNARY(log1p) EMULATOR_UNARY(tanh)
EMULATOR_UNARY(sin)   EMULATOR_UNARY(cos)   EMULATOR_UNARY(tan)   EMULATOR_UNARY(asin)  EMULATOR_UNARY(acos)
EMULATOR_UNARY(atan)  EMULATOR_UNARY(floor) EMULATOR_UNARY(ceil)  EMULATOR_UNARY(trunc) EMULATOR_UNARY(round)
EMULATOR_UNARY(rint)
EMULATOR_BINARY(fmin)  EMULATOR_BINARY(fmax)  EMULATOR_BINARY(fmod) EMULATOR_BINARY(pow)
EMULATOR_BINARY(atan2) EMULATOR_BINARY(hypot) EMULATOR_BINARY(copysign)
EMULATOR_INTEGER(int) EMULATOR_INTEGER(long) EMULATOR_INTEGER(long long)
EMULATOR_REAL(float) EMULATOR_REAL(double)

extern "C" double fma(double, double, double);
// clang-format on
extern "C" float fmaf(float, float, float);
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }

// sin(pi x) and cos(pi x). Whole quarter turns are taken out first, which is exact, and so are the zeros.
inline void sincospi(double x, double* sine, double* cosine) {
  const double halves = rint(2 * x), angle = (x - halves / 2) * 3.14159265358979323846;
  const double s = sin(angle), c = cos(angle), turn[] = {s, c, 0 - s, -c};
  const int quarter = isfinite(halves) ? int(fmod(halves, 4)) & 3 : 0;
  *sine = turn[quarter], *cosine = turn[(quarter + 1) % 4];
}
inline void sincospif(float x, float* sine, float* cosine) {
  double s, c;
  sincospi(x, &s, &c);
  *sine = s, *cosine = c;
}

inline float rsqrtf(float x) { return rsqrt(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

inline int __mulhi(int x, int y) { return static_cast<long long>(x) * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return static_cast<unsigned long long>(x) * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return static_cast<unsigned __int128>(x) * y >> 64;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }

// Byte i of the result is the byte of (high, low) that hexadecimal digit i of `selector` names.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline int __float_as_int(float x) { return emulator::bit_cast<int>(x); }
inline float __int_as_float(int x) { return emulator::bit_cast<float>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::bit_cast<double>(x); }
