// The `__device__` and `__constant__` variables of a user's kernel, which rewrite.py makes known.
#pragma once

#include <vector>

#include "checker.h"

namespace emulator {

// Those of the launch's kernel.
inline const std::vector<Variable*>* variables;

void open_variables();

// The one that `address` lies in, or null.
inline const Variable* variable_at(const char* address) {
  for (const Variable* variable : *variables) {
    if (uintptr_t(address) - uintptr_t(variable->begin) < variable->bytes) return variable;
  }
  return nullptr;
}

// Returns only if the running thread may make the access.
void check_variable_access(const Access& access, const Variable& variable);

}  // namespace emulator
