// Finds races on shared memory, and reads of shared memory that nothing has written.
#pragma once

#include "checker.h"

namespace emulator {

// The events that order one thread's accesses before another's.
void note_new_block();
void note_barrier();
void note_syncwarp(int warp, unsigned lanes);

// Checks and records an access of the running thread. `offset` is in the terms of `SharedArray::offset`.
void check_shared_access(const Access& access, size_t offset);

}  // namespace emulator
