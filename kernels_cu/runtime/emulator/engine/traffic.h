// Gathers the lanes' accesses into the requests that a warp would make, and counts what each costs.
#pragma once

#include <cstdint>

#include "checker.h"
#include "shared_memory.h"

namespace emulator {

// These two structs are mirrored in tally.py. The counts themselves are kept by site: see sites.h.

// One lane's part in a request, kept for drawing.
struct Touch {
  int64_t offset;    // Bytes from the argument's pointer, or from the start of the shared array.
  uint32_t block;    // The linear index in the grid.
  uint32_t request;  // Increases in each warp's program order.
  int16_t array;     // An argument's position, or -1 minus a shared array's slot.
  uint16_t thread;
  uint16_t kind, bytes;
};

struct Tally {
  uint64_t most_bytes_of_a_thread[2][3];  // Global and shared, by Kind.
  Touch* touches;
  uint64_t touch_capacity, touch_count;
  uint64_t blocks_kept;  // `touches` is complete for this many blocks.
};

// All of these need a launch that has a tally.
void start_counting_block();
void finish_counting_block();
void count_global_access(const Access& access, const Buffer& buffer);
void count_shared_access(const Access& access, const SharedArray& array);

// Counts the open requests. No lane can join them afterwards.
void close_requests();
bool has_too_many_open_requests();

}  // namespace emulator
