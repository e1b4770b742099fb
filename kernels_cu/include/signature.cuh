// Makes the compiler describe a kernel's parameters, so that launch arguments can be checked.
//
// `signature::Of<decltype(&kernel)>::List` is `signature::List<code, code, ...>`, one code for each
// parameter. runtime/signature.py decodes them.
#pragma once

struct __half;
struct __nv_bfloat16;
template <typename Real>
struct Complex;

namespace signature {

enum Kind { kOther, kVoid, kBool, kSigned, kUnsigned, kFloat, kBfloat, kComplex };

template <Kind kKind, int kBytes>
struct Is {
  static constexpr int kCode = kKind << 2 | kBytes << 8;
};
constexpr int kPointer = 1, kConst = 2;

// clang-format off
template <typename T> struct Type : Is<kOther, sizeof(T)> {};
template <> struct Type<void> : Is<kVoid, 0> {};
template <> struct Type<bool> : Is<kBool, 1> {};
template <> struct Type<char> : Is<kSigned, 1> {};
template <> struct Type<signed char> : Is<kSigned, 1> {};
template <> struct Type<short> : Is<kSigned, 2> {};
template <> struct Type<int> : Is<kSigned, 4> {};
template <> struct Type<long> : Is<kSigned, sizeof(long)> {};
template <> struct Type<long long> : Is<kSigned, 8> {};
template <> struct Type<unsigned char> : Is<kUnsigned, 1> {};
template <> struct Type<unsigned short> : Is<kUnsigned, 2> {};
template <> struct Type<unsigned> : Is<kUnsigned, 4> {};
template <> struct Type<unsigned long> : Is<kUnsigned, sizeof(long)> {};
template <> struct Type<unsigned long long> : Is<kUnsigned, 8> {};
template <> struct Type<__half> : Is<kFloat, 2> {};
template <> struct Type<float> : Is<kFloat, 4> {};
template <> struct Type<double> : Is<kFloat, 8> {};
template <> struct Type<__nv_bfloat16> : Is<kBfloat, 2> {};
template <typename Real> struct Type<Complex<Real>> : Is<kComplex, 2 * sizeof(Real)> {};
template <typename T> struct Type<volatile T> : Type<T> {};
template <typename T> struct Type<T*> { static constexpr int kCode = Type<T>::kCode | kPointer; };
template <typename T> struct Type<const T*> { static constexpr int kCode = Type<T*>::kCode | kConst; };
// clang-format on

template <int... kCodes>
struct List {};

template <typename Function>
struct Of;
template <typename... Parameters>
struct Of<void (*)(Parameters...)> {
  using List = signature::List<Type<Parameters>::kCode...>;
};

// NVRTC reports the mangled name of any kernel on request, and this one's name spells out the codes.
template <typename Codes>
__global__ void report() {}

}  // namespace signature
