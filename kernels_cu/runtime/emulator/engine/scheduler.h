// Runs the threads of one block.
#pragma once

#include "abi.h"

namespace emulator {

// Numbers the threads of the launch's blocks.
void create_threads();

// Runs the current block until all its threads have exited.
void run_block();

// Now and then lets the warp's other lanes catch up, which bounds the requests that wait for them.
void take_turns();

// Takes back the fibers of threads that a fault cut short.
void abandon_threads();

// Suspends the running thread until its collective is complete. See `emulator_collective`.
void wait_for_lanes(const char* name, unsigned mask, void* record, Combine combine);

}  // namespace emulator
