// Follows a kernel's source, and exports the function that `emulator_entry` points to.
#pragma once

#include "cuda_runtime.h"

namespace emulator {

// Walks along the arguments that Python laid out.
struct Cursor {
  const char* values;
  size_t stride;

  template <typename T>
  const T& next() {
    values += stride;
    return *reinterpret_cast<const T*>(values - stride);
  }
};

template <typename... Parameters>
void call(void (*)(Parameters...), Cursor cursor) {
  // Arguments in braces are evaluated from left to right. Those of a plain call need not be.
  struct Call {
    Call(const Parameters&... arguments) { emulator_entry(arguments...); }
  };
  Call{cursor.next<Parameters>()...};
}

inline void run(const char* values, size_t stride) { call(emulator_entry, Cursor{values, stride}); }

const Module module = {&position, run};

template <int... kCodes>
const int* counted(signature::List<kCodes...>) {
  static const int codes[] = {sizeof...(kCodes), kCodes...};
  return codes;
}

}  // namespace emulator

EMULATOR_EXPORT const emulator::Module* emulator_module() { return &emulator::module; }

// The number of parameters, then the code of each.
EMULATOR_EXPORT const int* emulator_signature() {
  return emulator::counted(signature::Of<decltype(+emulator_entry)>::List{});
}
