// The launch in progress, and the threads of its current block. There is one launch at a time.
#pragma once

#include <cstdint>

#include "abi.h"
#include "fiber.h"

namespace emulator {

constexpr int kMaxThreads = 1024;
// Fills memory that nothing has written. It reads as NaN in every floating-point type, and as -1.
constexpr int kPoison = 0xff;

// An array argument. This struct and the next are mirrored in native.py.
struct Buffer {
  const char *begin, *end;
  const char* origin;  // The pointer that the kernel was given.
  size_t item_bytes;
  size_t misalignment;  // Subtracted from addresses, it aligns the allocation as a GPU would.
  int argument;
  bool writable;
  bool may_change;  // It is writable, or overlaps an argument that is. Nothing else can have a race.
};

struct Tally;

struct Launch {
  const Module* module;
  uint3 grid, block;
  size_t dynamic_shared_bytes, shared_limit;
  const char* values;
  size_t value_stride, value_count;
  const Buffer* buffers;
  size_t buffer_count;
  bool check;
  bool interruptible;  // Whether Ctrl-C ends the launch.
  Tally* tally;        // Null unless traffic is counted, which needs `check`.
};

// On both architectures a frame starts with its caller's frame and the address to return to.
struct Frame {
  const Frame* caller;
  const char* return_address;
};

// The innermost calls that led somewhere, as offsets into the kernel's library. Unused entries are 0.
struct Trace {
  static constexpr int kDepth = 8;
  uint32_t calls[kDepth];
};

enum class State { kReady, kAtBarrier, kAtCollective, kAtActiveMask, kExited };

struct Thread {
  int rank;  // The linear index in the block.
  uint3 index;
  State state;
  Fiber* fiber;
  const void* frame;  // The stack frame of the engine function that the kernel called last.

  // What it waits for, at a collective.
  const char* operation;
  unsigned mask;
  void* record;
  Combine combine;

  int warp() const { return rank / kWarpLanes; }
  int lane() const { return rank % kWarpLanes; }
};

// Passes `use` the return address of each call in the thread's trace, innermost first.
template <typename Use>
void for_each_call(const Thread& thread, Use use) {
  const Frame* frame = static_cast<const Frame*>(thread.frame);
  for (int depth = 0; depth < Trace::kDepth; ++depth, frame = frame->caller) {
    if (!thread.fiber->holds(frame, sizeof(Frame)) || frame->caller == nullptr) return;
    use(frame->return_address);
  }
}

inline Launch launch;
inline Thread threads[kMaxThreads];
inline int thread_count;
inline uint64_t block_number;  // The current block's linear index in the grid.
inline Thread* running;        // Null while the scheduler itself runs.

// Every function that a kernel calls, and that can report a fault, starts with this.
#define REMEMBER_CALLER() (emulator::running->frame = __builtin_frame_address(0))

}  // namespace emulator
