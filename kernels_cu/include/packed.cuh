// Neighbouring elements that move between memory and registers in one instruction.
#pragma once

#include "numeric.cuh"

// The elements are kept as raw words until one is asked for. Unpacking them at the load would make the
// thread wait for it there, and a load that is issued early could not overlap other work.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Packed {
  static constexpr int kBytes = sizeof(T) * kCount;
  static_assert(kBytes <= 16, "no instruction moves more than 16 bytes");

  template <bool kShort, typename = void>
  struct WordOf {
    using Type = unsigned;
  };
  template <typename Unused>
  struct WordOf<true, Unused> {
    using Type = unsigned short;
  };
  using Word = typename WordOf<kBytes == 2>::Type;

  Word words[kBytes / sizeof(Word)];

  // `address` is a multiple of kBytes.
  static __device__ __forceinline__ Packed load(const T* address) {
    return *reinterpret_cast<const Packed*>(address);
  }

  // One element, as element 0.
  static __device__ __forceinline__ Packed load_one(const T* address) {
    const Packed<T, 1> one = Packed<T, 1>::load(address);
    Packed packed = {};
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof(one.words) / sizeof(one.words[0])); ++i) {
      packed.words[i] = one.words[i];
    }
    return packed;
  }

  __device__ __forceinline__ T operator[](int i) const {
    T values[kCount];
    memcpy(values, words, kBytes);
    return values[i];
  }

  // Rounds values[0], ..., values[kCount - 1] to T and stores them.
  template <typename Acc>
  static __device__ __forceinline__ void store(T* address, const Acc* values) {
    T rounded[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) rounded[i] = convert<T>(values[i]);
    Packed packed;
    memcpy(packed.words, rounded, kBytes);
    *reinterpret_cast<Packed*>(address) = packed;
  }
};
