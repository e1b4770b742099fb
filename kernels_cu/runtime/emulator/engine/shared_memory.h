// Where `__shared__` variables live.
#pragma once

#include "abi.h"

namespace emulator {

// Mirrored in tally.py.
struct SharedArray {
  const char* name;  // Null for dynamic shared memory.
  char* begin;
  size_t bytes;
  size_t offset;  // Where it starts if the arrays are packed together as on a GPU, the dynamic one last.
  int slot;
  const size_t* extents;  // See `emulator_static_shared`. Null for dynamic shared memory.
};

// Selects the variables of the launch's kernel.
void open_shared_memory();

// Forgets what the previous block wrote.
void poison_shared_memory();

// The array in a slot, or null after the last one. Slot 0 is dynamic shared memory.
const SharedArray* shared_array_in(size_t slot);

// The array that `address` lies in or near, or null.
const SharedArray* shared_array_near(const char* address);

}  // namespace emulator
