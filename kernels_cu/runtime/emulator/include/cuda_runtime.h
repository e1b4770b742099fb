// What a CUDA compiler knows without being told, in plain C++. Every kernel is compiled after this file.
#pragma once

#include "abi.h"
#include "atomic_functions.h"
#include "math_functions.h"
#include "sync_functions.h"
#include "vector_types.h"

// The CPU has one kind of function and one kind of memory. `__shared__` and `__constant__` are missing here
// because rewrite.py edits each declaration that has them, and in a user's kernel those with `__device__`
// too.
#define __global__
#define __host__
#ifndef REFCONV_USERS_KERNEL
#define __device__
#endif
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// The host compiler does not know that other threads run during a barrier, so it gets no such promise.
#define __restrict__

#include "element_code.cuh"

#define NULL __null
#define printf emulator_printf
#define assert(...) ((__VA_ARGS__) ? void() : emulator_trap("assert(" #__VA_ARGS__ ") failed"))

typedef __PTRDIFF_TYPE__ ptrdiff_t;

#define memcpy __builtin_memcpy
#define memset __builtin_memset
#ifdef REFCONV_EMULATOR_CHECK
#define __builtin_memcpy emulator_memcpy
#define __builtin_memset emulator_memset
#endif

static constexpr const uint3& threadIdx = emulator::position.thread_index;
static constexpr const uint3& blockIdx = emulator::position.block_index;
static constexpr const dim3& blockDim = emulator::position.block_size;
static constexpr const dim3& gridDim = emulator::position.grid_size;
constexpr int warpSize = emulator::kWarpLanes;

[[noreturn]] inline void __trap() { emulator_trap("__trap() was called"); }

template <typename T>
T __ldg(const T* address) {
  return *address;
}

namespace emulator {

extern const Module module;  // Defined by entry.h.

template <typename T, size_t... kOuter>
struct Extents {
  static constexpr size_t bytes[] = {kOuter..., sizeof(T), 0};
};

template <typename Row, size_t kRows, size_t... kOuter>
struct Extents<Row[kRows], kOuter...> : Extents<Row, kOuter..., sizeof(Row[kRows])> {};

// rewrite.py binds the name of each `__shared__` variable to one of these two.
template <typename T>
T& static_shared(const char* name, size_t alignment) {
  static_assert(sizeof(T) <= kMaxStaticSharedBytes,
                "static shared memory is limited to 48 KiB: use extern __shared__");
  return *static_cast<T*>(emulator_static_shared(&module, name, Extents<T>::bytes, alignment));
}

template <typename Element>
auto dynamic_shared(Element (*)[1]) -> Element (&)[] {
  return *static_cast<Element(*)[]>(emulator_dynamic_shared());
}

// rewrite.py puts one of these after each `__constant__` or `__device__` variable.
struct Declared : Variable {
  template <typename T>
  Declared(const char* name, T& variable, bool is_constant, bool is_set)
      : Variable{
            name,       (const char*)&variable, sizeof(T), is_set * sizeof(T), signature::kElementCode<T>,
            is_constant} {
    emulator_declare_variable(&module, this);
  }
};

}  // namespace emulator
