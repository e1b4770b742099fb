// The code of signature.cuh for the elements of an array of any rank, so that `set_constant` can check a
// dtype.
#pragma once

#include "signature.cuh"

namespace signature {

template <typename T>
constexpr bool kIsConst = false;
template <typename T>
constexpr bool kIsConst<const T> = true;

// It is 0 if they are const, as the compiler may then have copied their values into the code.
template <typename T>
constexpr int kElementCode = kIsConst<T> ? 0 : Type<T>::kCode;
template <typename T>
constexpr int kElementCode<T*> = Is<kUnsigned, 8>::kCode;
template <typename Row, decltype(sizeof 0) kRows>
constexpr int kElementCode<Row[kRows]> = kElementCode<Row>;

}  // namespace signature
