// Finds races on global memory, within a block and between blocks.
#pragma once

#include "checker.h"

namespace emulator {

// Checks and records an access of the running thread.
void check_global_access(const Access& access);

// Judges the running thread's last store, if that had to wait for its value. Call it before threads change.
void check_stored_value();

void forget_global_accesses();

}  // namespace emulator
