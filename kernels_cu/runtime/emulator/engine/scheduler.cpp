// Each CUDA thread is a fiber, which runs until it exits or has to wait for other threads:
//
//   until every thread has exited:
//     for each warp:
//       run its lanes, and complete its collectives, until all have exited or reached a barrier
//     open the barrier
//
// A warp gets as far ahead of the next as CUDA allows, so a missing barrier tends to give wrong numbers.
// The order is fixed, so results are the same on every run.
#include "scheduler.h"

#include <algorithm>
#include <cstring>

#include "fault.h"
#include "global_races.h"
#include "launch.h"
#include "ordering.h"
#include "sites.h"
#include "traffic.h"

namespace emulator {
namespace {

constexpr int kBasicBlocksPerTurn = 1 << 15;

int basic_blocks_of_turn;
int votes_at_barrier, votes_at_last_barrier;

struct Warp {
  Thread* lanes;
  int size;  // The last warp of a block may be partial.

  Thread* begin() const { return lanes; }
  Thread* end() const { return lanes + size; }
};

void stop_running(State state) {
  if (launch.check) check_stored_value();
  running->state = state;
  running->fiber->suspend();
}

void thread_body() {
  launch.module->run(launch.values, launch.value_stride);
  stop_running(State::kExited);
}

void release_fiber(Thread& thread) {
  if (thread.fiber != nullptr) thread.fiber->give_back();
  thread.fiber = nullptr;
}

void run_thread(Thread& thread) {
  if (thread.fiber == nullptr) thread.fiber = Fiber::take(thread_body);
  if (thread.fiber == nullptr) fail("there is no memory for the stack of %s", name_of(thread).chars);
  launch.module->position->thread_index = thread.index;
  launch.module->position->lane = thread.lane();
  if (interrupted) fail("interrupted: %s was still running", name_of_block().chars);
  basic_blocks_of_turn = 0;
  running = &thread;
  thread.fiber->resume();
  running = nullptr;
  if (thread.state == State::kExited) release_fiber(thread);
}

// As on sm_70 and later, a collective does not wait for lanes that have exited.
bool is_awaited(const Thread& lane, unsigned mask) {
  return (mask >> lane.lane() & 1) && lane.state != State::kExited;
}

// A lane that keeps the collective of `waiter` from completing, or null. Lanes may meet from different lines
// of the source, but must agree on the operation and the mask.
const Thread* find_absentee(Warp warp, const Thread& waiter) {
  for (const Thread& lane : warp) {
    if (!is_awaited(lane, waiter.mask)) continue;
    if (lane.state != State::kAtCollective || lane.mask != waiter.mask) return &lane;
    if (lane.operation != waiter.operation && strcmp(lane.operation, waiter.operation) != 0) return &lane;
  }
  return nullptr;
}

void complete_collective(Warp warp, const Thread& waiter) {
  void* records[kWarpLanes] = {};
  for (Thread& lane : warp) {
    if (!is_awaited(lane, waiter.mask)) continue;
    records[lane.lane()] = lane.record;
    lane.state = State::kReady;
  }
  if (launch.tally != nullptr && strncmp(waiter.operation, "__shfl", 6) == 0) ++counts_at(waiter).shuffles;
  waiter.combine(records);
}

// Whether the first of two traces is earlier in the program, judging from the outermost call inwards.
bool comes_before(const Trace& first, const Trace& second) {
  const auto outermost = [](const Trace& trace) {
    return std::make_reverse_iterator(std::find(trace.calls, trace.calls + Trace::kDepth, 0));
  };
  return std::lexicographical_compare(outermost(first), std::rend(first.calls), outermost(second),
                                      std::rend(second.calls));
}

// The lanes at one call of __activemask count as running together. Those that are furthest behind go on
// first, so that they can join the others at a later call. Returns false if no lane waits for its mask.
bool answer_active_mask(Warp warp) {
  unsigned mask = 0;
  Trace earliest = {};
  for (const Thread& lane : warp) {
    if (lane.state != State::kAtActiveMask) continue;
    const Trace trace = trace_of(lane);
    if (mask == 0 || comes_before(trace, earliest)) earliest = trace, mask = 0;
    if (!comes_before(earliest, trace)) mask |= 1u << lane.lane();
  }
  for (Thread& lane : warp) {
    if (mask >> lane.lane() & 1) lane.mask = mask, lane.state = State::kReady;
  }
  return mask != 0;
}

Text describe_wait(const Thread& thread) {
  const Text where = at(trace_of(thread));
  if (thread.state == State::kAtBarrier) return text("waits in __syncthreads%s", where.chars);
  return text("waits in %s with mask 0x%08x%s", thread.operation, thread.mask, where.chars);
}

[[noreturn]] void fail_to_meet(const char* kind, const Thread& first, const Thread& second) {
  fail("%s: in %s, %s %s\nbut %s %s", kind, name_of_block().chars, name_of(first).chars,
       describe_wait(first).chars, name_of(second).chars,
       second.state == State::kExited ? "has exited without reaching it" : describe_wait(second).chars);
}

void run_warp(Warp warp) {
  for (;;) {
    for (Thread& lane : warp) {
      if (lane.state == State::kReady) run_thread(lane);
    }
    if (launch.tally != nullptr && has_too_many_open_requests()) close_requests();
    const Thread* stuck = nullptr;
    bool progressed = false;
    for (const Thread& lane : warp) {
      if (lane.state == State::kReady) progressed = true;
      if (lane.state != State::kAtCollective) continue;
      if (find_absentee(warp, lane) == nullptr) {
        complete_collective(warp, lane);
        progressed = true;
      } else if (stuck == nullptr) {
        stuck = &lane;
      }
    }
    if (progressed || answer_active_mask(warp)) continue;
    if (stuck != nullptr) fail_to_meet("deadlock", *stuck, *find_absentee(warp, *stuck));
    if (launch.tally != nullptr) close_requests();
    return;
  }
}

// The hardware counts arrivals at any barrier, and stops counting threads that exit. CUDA C++ promises less:
// every thread of the block must come to the same barrier. A checked launch holds a kernel to that.
void check_convergence(const Thread& waiter) {
  const Trace expected = trace_of(waiter);
  for (int rank = 0; rank < thread_count; ++rank) {
    const Thread& other = threads[rank];
    if (other.state == State::kExited) fail_to_meet("divergent barrier", waiter, other);
    const Trace actual = trace_of(other);
    if (memcmp(&actual, &expected, sizeof(Trace)) != 0) fail_to_meet("divergent barrier", waiter, other);
  }
}

// Returns false if no thread is left to wait.
bool open_barrier() {
  Thread* const end = threads + thread_count;
  Thread* waiter = threads;
  while (waiter != end && waiter->state == State::kExited) ++waiter;
  if (waiter == end) return false;
  if (launch.check) {
    check_convergence(*waiter);
    note_barrier();
  }
  if (launch.tally != nullptr) counts_at(*waiter).barriers += (thread_count + kWarpLanes - 1) / kWarpLanes;
  for (; waiter != end; ++waiter) {
    if (waiter->state == State::kAtBarrier) waiter->state = State::kReady;
  }
  votes_at_last_barrier = votes_at_barrier;
  return true;
}

}  // namespace

void create_threads() {
  const uint3 size = launch.block;
  thread_count = size.x * size.y * size.z;
  for (int rank = 0; rank < thread_count; ++rank) {
    threads[rank].rank = rank;
    threads[rank].index = {rank % size.x, rank / size.x % size.y, rank / size.x / size.y};
  }
}

void run_block() {
  for (int rank = 0; rank < thread_count; ++rank) threads[rank].state = State::kReady;
  do {
    votes_at_barrier = 0;
    for (int first = 0; first < thread_count; first += kWarpLanes) {
      const int left = thread_count - first;
      run_warp({threads + first, left < kWarpLanes ? left : kWarpLanes});
    }
  } while (open_barrier());
}

void take_turns() {
  if (++basic_blocks_of_turn == kBasicBlocksPerTurn) stop_running(State::kReady);
}

void abandon_threads() {
  running = nullptr;
  for (int rank = 0; rank < thread_count; ++rank) release_fiber(threads[rank]);
}

void wait_for_lanes(const char* name, unsigned mask, void* record, Combine combine) {
  if (!(mask >> running->lane() & 1)) {
    fail_here("bad mask", text("calls %s with mask 0x%08x, which leaves out its own lane", name, mask));
  }
  running->operation = name;
  running->mask = mask;
  running->record = record;
  running->combine = combine;
  stop_running(State::kAtCollective);
}

EMULATOR_EXPORT unsigned emulator_active_mask() {
  REMEMBER_CALLER();
  stop_running(State::kAtActiveMask);
  return running->mask;
}

EMULATOR_EXPORT int emulator_barrier(bool predicate) {
  REMEMBER_CALLER();
  votes_at_barrier += predicate;
  stop_running(State::kAtBarrier);
  return votes_at_last_barrier;
}

}  // namespace emulator
