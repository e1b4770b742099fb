// CUDA's short vectors. Those of two or four elements are aligned to their size, up to 16 bytes, which is
// what lets a GPU move one with a single instruction.
#pragma once

#include "abi.h"

// clang-format off
#define EMULATOR_EVEN_VECTORS(name, T)                                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                               \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };    \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                       \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

#define EMULATOR_VECTORS(name, T)                                                  \
  EMULATOR_EVEN_VECTORS(name, T)                                                   \
  struct name##3 { T x, y, z; };                                                   \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }

EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)
EMULATOR_EVEN_VECTORS(uint, unsigned)  // uint3 is in abi.h.
// clang-format on

inline uint3 make_uint3(unsigned x, unsigned y, unsigned z) { return {x, y, z}; }
