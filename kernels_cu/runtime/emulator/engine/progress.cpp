// Counting how often a thread has run an instruction does not say which lanes run it together:
//
//   for (int tap = 0; tap < 3; ++tap) {
//     if (t + tap >= 1) sum += x[t + tap - 1];  // Lane 0's first load goes with the others' second.
//   }
//
// The loop's iteration does. A checked kernel reports each basic block that it enters, and unoptimised code
// lies in the order of its source. So a jump backwards starts an iteration of a loop, and the loop is the
// code that was jumped over.
#include "progress.h"

#include <algorithm>
#include <array>
#include <vector>

#include "scratch.h"

namespace emulator {
namespace {

struct Loop {
  const char *first_block, *last_block;
  uint64_t iteration;
};

// A function that the thread is in.
struct Activation {
  const Frame* frame;
  const char* return_address;
  const char* block;
  size_t first_loop;  // Its own loops are those of `Progress::loops` from here on.
};

struct Progress {
  std::vector<Activation> calls;
  std::vector<Loop> loops;
};

Scratch<std::array<Progress, kMaxThreads>> progress_of_thread;

// Returns are not reported, so they are noticed when the thread is next seen in some other function.
Activation& enter(Progress& progress, const Frame* frame) {
  while (!progress.calls.empty()) {
    Activation& call = progress.calls.back();
    if (call.frame == frame && call.return_address == frame->return_address) return call;
    if (call.frame == frame->caller) break;
    progress.loops.resize(call.first_loop);
    progress.calls.pop_back();
  }
  progress.calls.push_back({frame, frame->return_address, nullptr, progress.loops.size()});
  return progress.calls.back();
}

void start_iteration(std::vector<Loop>& loops, const Activation& call, const char* target) {
  // Inner loops start afresh.
  while (loops.size() > call.first_loop && loops.back().first_block > target) loops.pop_back();
  if (loops.size() == call.first_loop || loops.back().first_block != target) {
    loops.push_back({target, target, 0});
  }
  loops.back().last_block = std::max(loops.back().last_block, call.block);
  ++loops.back().iteration;
}

}  // namespace

void reset_progress() {
  for (int rank = 0; rank < thread_count; ++rank) {
    progress_of_thread[rank].calls.clear();
    progress_of_thread[rank].loops.clear();
  }
}

void note_basic_block(const Frame* hook) {
  Progress& progress = progress_of_thread[running->rank];
  Activation& call = enter(progress, hook->caller);
  const char* block = hook->return_address;
  if (call.block != nullptr && block <= call.block) start_iteration(progress.loops, call, block);
  call.block = block;
}

uint64_t moment_of(const Frame* hook) {
  Progress& progress = progress_of_thread[running->rank];
  enter(progress, hook->caller);
  uint64_t hash = mix(0, uintptr_t(hook->return_address));
  size_t index = progress.loops.size();
  for (auto call = progress.calls.rbegin(); call != progress.calls.rend(); ++call) {
    hash = mix(hash, uintptr_t(call->return_address));
    for (; index > call->first_loop; --index) {
      const Loop& loop = progress.loops[index - 1];
      if (call->block <= loop.last_block) hash = mix(mix(hash, uintptr_t(loop.first_block)), loop.iteration);
    }
  }
  return hash;
}

}  // namespace emulator
