// How far each thread has got in the program. Lanes that are equally far run together on a GPU.
#pragma once

#include <cstdint>

#include "launch.h"

namespace emulator {

inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9 + value;
  return (hash ^ hash >> 32) * 0x94d049bb133111eb;
}

// Puts every thread at the start of the kernel.
void reset_progress();

// The running thread enters the basic block that called `hook`.
void note_basic_block(const Frame* hook);

// A hash of the instruction that called `hook`, the calls that led there, and the iteration of every loop
// around any of them.
uint64_t moment_of(const Frame* hook);

}  // namespace emulator
