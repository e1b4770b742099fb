// A site is a place in the kernel, with the calls that led there. Numbering the sites lets an access be
// remembered in a few bytes, and gives each count of traffic a line of the source.
#pragma once

#include <cstdint>

#include "launch.h"
#include "scratch.h"

namespace emulator {

// These two structs are mirrored in tally.py.
struct Counts {
  uint64_t requests, bytes;
  uint64_t cost;  // Sectors of global memory, or bank conflicts of shared memory.
};

struct Site {
  Trace trace;
  Counts global[3], shared[3];  // By Kind. Nothing is counted unless the launch has a tally.
  uint64_t shuffles, barriers, mmas, mma_products;
};

inline Scratch<std::vector<Site>> sites;

void forget_sites();

// The number of the site from which `thread` called the engine.
uint32_t site_of(const Thread& thread);

// What has been counted there so far.
Site& counts_at(const Thread& thread);

}  // namespace emulator
