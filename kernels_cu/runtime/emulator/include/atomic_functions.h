// Atomics. Threads change only at barriers and warp-wide operations, so a load followed by a store is
// already atomic. Both go through the engine so that the checker can tell them from plain accesses.
#pragma once

#include "abi.h"

namespace emulator {

// A plain load of a running total is a race. One of a maximum or a flag is only a little out of date, and can
// save an atomic on global memory. A loop around atomicCAS starts with one.
// clang-format off
constexpr Readable beside_atomicAdd = kNowhere, beside_atomicSub = kNowhere, beside_atomicXor = kNowhere,
                   beside_atomicInc = kNowhere, beside_atomicDec = kNowhere;
constexpr Readable beside_atomicMin = kInGlobalMemory, beside_atomicMax = kInGlobalMemory,
                   beside_atomicAnd = kInGlobalMemory, beside_atomicOr = kInGlobalMemory,
                   beside_atomicExch = kInGlobalMemory, beside_atomicCAS = kAnywhere;
// clang-format on

}  // namespace emulator

// A function body that replaces `*address` by `updated`, an expression of `old`, and returns `old`. A
// template that took a lambda would add a tenth to the time that a small kernel takes to compile.
#define EMULATOR_UPDATE(name, T, updated)                                  \
  T old;                                                                   \
  emulator_atomic_load(&old, address, sizeof(T), emulator::beside_##name); \
  const T next = updated;                                                  \
  emulator_atomic_store(address, &next, sizeof(T));                        \
  return old;

// Each exists for the types that CUDA has it for, so that what compiles here also compiles there.
#define EMULATOR_ATOMIC(name, T, updated) \
  inline T name(T* address, T value) { EMULATOR_UPDATE(name, T, updated) }

#define EMULATOR_INTEGER_ATOMIC(name, updated) \
  EMULATOR_ATOMIC(name, int, updated)          \
  EMULATOR_ATOMIC(name, unsigned, updated)     \
  EMULATOR_ATOMIC(name, unsigned long long, updated)

#define EMULATOR_COMPARE_AND_SWAP(T)                             \
  inline T atomicCAS(T* address, T expected, T value) {          \
    EMULATOR_UPDATE(atomicCAS, T, old == expected ? value : old) \
  }

// clang-format off
EMULATOR_INTEGER_ATOMIC(atomicAdd, old + value)
EMULATOR_INTEGER_ATOMIC(atomicMin, value < old ? value : old)
EMULATOR_INTEGER_ATOMIC(atomicMax, value > old ? value : old)
EMULATOR_INTEGER_ATOMIC(atomicAnd, old & value)
EMULATOR_INTEGER_ATOMIC(atomicOr, old | value)
EMULATOR_INTEGER_ATOMIC(atomicXor, old ^ value)
EMULATOR_INTEGER_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicSub, int, old - value)
EMULATOR_ATOMIC(atomicSub, unsigned, old - value)
EMULATOR_ATOMIC(atomicMin, long long, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, long long, value > old ? value : old)
EMULATOR_ATOMIC(atomicExch, float, value)
EMULATOR_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
EMULATOR_COMPARE_AND_SWAP(unsigned short)
EMULATOR_COMPARE_AND_SWAP(int)
EMULATOR_COMPARE_AND_SWAP(unsigned)
EMULATOR_COMPARE_AND_SWAP(unsigned long long)
// clang-format on
