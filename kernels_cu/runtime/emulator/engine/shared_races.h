// Finds races on shared memory, and uses of shared memory that nothing has written or that a copy is filling.
#pragma once

#include "checker.h"

namespace emulator {

// Makes room for the launch's shared memory, and forgets the copies that the last block never waited for.
void open_shared_history();

// Checks and records an access of the running thread. `offset` is in the terms of `SharedArray::offset`.
void check_shared_access(const Access& access, size_t offset);

// The store that the running thread has just made is an asynchronous copy, which is only now setting out.
void note_copy_under_way(const Access& store);

}  // namespace emulator
