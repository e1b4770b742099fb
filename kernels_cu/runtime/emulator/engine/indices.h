// Indices into arrays whose size the compiler knows, such as a thread's local ones.
#pragma once

#include <cstdint>

namespace emulator {

// What the compiler says about a subscript that failed its test.
struct Subscript {
  struct Type {
    uint16_t kind;
    uint16_t info;  // For an integer, twice the logarithm of its bits, plus 1 if it is signed.
    const char* name() const { return reinterpret_cast<const char*>(this + 1); }
  };
  const char* file;
  uint32_t line, column;
  const Type *array, *index;
};

// Ends the launch, unless the checker will have more to say about the access itself.
void report_bad_index(const Subscript& subscript, uintptr_t index_bits);

}  // namespace emulator
