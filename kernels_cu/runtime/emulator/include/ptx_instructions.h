// What inline_ptx.py turns an `asm` statement's instructions into. An operand is passed as its bits.
#pragma once

#include "intrinsics.h"

namespace emulator::ptx {

using Bits = unsigned long long;

template <typename T>
Bits bits_of(T value) {
  Bits bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <typename T>
void set(T& operand, Bits bits) {
  T value;
  __builtin_memcpy(&value, &bits, sizeof(T));
  operand = value;
}

// An address in shared memory has 32 bits, and a generic one has more.
inline char* pointer(Bits address, int offset) {
  if (address >> 32 != 0) return reinterpret_cast<char*>(address) + offset;
  return static_cast<char*>(emulator_shared_pointer(unsigned(address + offset)));
}

struct Registers {
  unsigned at[4];
};

inline Registers load_matrices(int count, bool transposed, Bits address, int offset) {
  struct alignas(16) Row {
    unsigned words[4];
  } row = {};
  if (position.lane < 8 * count) row = *reinterpret_cast<const Row*>(pointer(address, offset));
  Registers blocks = {};
  emulator_load_blocks(blocks.at, row.words, count, transposed);
  return blocks;
}

// A shape with a shorter sum leaves its last registers zero, which adds nothing.
inline Registers multiply(int element_bytes, int fraction_bits, bool sums_are_half, Registers a, Registers b,
                          Registers c) {
  float sums[4];
  for (int i = 0; i < 4; ++i) {
    sums[i] = sums_are_half ? emulator_widen16(c.at[i / 2] >> i % 2 * 16, 10) : __uint_as_float(c.at[i]);
  }
  emulator_mma(sums, a.at, b.at, element_bytes, fraction_bits);
  Registers d = {};
  for (int i = 0; i < 4; ++i) {
    if (sums_are_half) d.at[i / 2] |= unsigned(emulator_round16(sums[i], 10)) << i % 2 * 16;
    if (!sums_are_half) d.at[i] = __float_as_uint(sums[i]);
  }
  return d;
}

}  // namespace emulator::ptx
