// Which earlier accesses are certain to come before the running thread's next one, on any GPU.
#pragma once

#include <cstdint>

#include "checker.h"

namespace emulator {

// An access, as it is remembered.
struct Visit {
  uint64_t time : 48;  // 0 if there was no access.
  uint64_t rank : 10;
  uint64_t kind_bits : 2;
  uint64_t is_volatile : 1, may_be_read : 1;  // As in Access.
  uint64_t is_copy : 1;                       // The arrival of an asynchronous copy.
  uint32_t block, site;

  Kind kind() const { return Kind(kind_bits); }
  int warp() const { return rank / kWarpLanes; }
};

// The running thread makes `access` now.
Visit visit_of(const Access& access);

// Whether two accesses to one byte, by different threads, need something to order them.
bool conflict(const Visit& first, const Visit& second);

// "thread (1, 0, 0) wrote it", with the block if that is not the current one, and where it happened.
Text describe(const Visit& visit);

// The events that order one thread's accesses before another's.
void note_new_launch();
void note_new_block();
void note_barrier();
void note_syncwarp(int warp, unsigned lanes);
void note_signal(const Access& access);  // An atomic, or a volatile access to global memory.

// Time counts those events, and only ever up, so nothing that is stamped with it has to be cleared between
// blocks. An epoch starts with its block or at a barrier.
inline uint64_t now, block_start, epoch_start;

bool is_ordered_before_now(const Visit& visit);

// Whether the running thread has seen a signal that was sent no earlier than `visit`.
bool has_heard_since(const Visit& visit);

}  // namespace emulator
