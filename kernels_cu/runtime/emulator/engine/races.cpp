// Two accesses to one byte race if they come from different threads, are neither both reads nor both atomics,
// and nothing orders them. That does not depend on which happened to run first, so one run finds the race.
//
// Barriers cut a block's life into epochs, and accesses in different epochs are ordered. Within an epoch only
// __syncwarp orders anything. To follow chains of those, each thread keeps a vector clock: for each lane of
// its warp, how many of that lane's __syncwarp calls it has heard of, directly or through other lanes.
#include "races.h"

#include <cstring>
#include <vector>

#include "launch.h"

namespace emulator {
namespace {

struct Visit {
  const Thread* thread;
  Kind kind;
  uint64_t time;  // How many __syncwarp calls the thread had made.
  Trace trace;
};

struct History {
  uint64_t epoch_of_write = 0, epoch_of_visits = 0;
  std::vector<Visit> visits;  // The last plain write in that epoch, and what came after it.
};

// These only ever count up, so nothing has to be cleared between blocks or launches.
uint64_t epoch = 0, first_epoch_of_block = 0;
uint64_t clocks[kMaxThreads][kWarpLanes];
std::vector<History> history_of_byte;

bool is_ordered_before_now(const Visit& visit) {
  if (visit.thread == running) return true;
  return visit.thread->warp() == running->warp() && clocks[running->rank][visit.thread->lane()] > visit.time;
}

bool conflict(Kind first, Kind second) { return first != second || first == Kind::kWrite; }

[[noreturn]] void fail_race(const Access& access, const Visit& earlier) {
  static const char* const kPastVerbs[] = {"read", "wrote", "atomically updated"};
  fail("shared-memory race: %s, %s %s%s\nand with no barrier in between, %s %s it%s", name_of_block().chars,
       name_of(*running).chars, describe(access).chars, at(trace_of(*running)).chars,
       name_of(*earlier.thread).chars, kPastVerbs[int(earlier.kind)], at(earlier.trace).chars);
}

[[noreturn]] void fail_unwritten(const Access& access) {
  fail_here("read of unwritten shared memory",
            text("%s, before any thread of the block has written there; is a barrier missing?",
                 describe(access).chars));
}

// Keeps at most one visit of each kind from each lane of one warp.
void record(std::vector<Visit>& visits, const Visit& visit) {
  // Whatever would race with an earlier visit also races with a write that is ordered after it.
  if (visit.kind == Kind::kWrite) visits.clear();
  for (Visit& earlier : visits) {
    if (earlier.kind != visit.kind) continue;
    // Warps take turns, so that one is done with this epoch. Its visit will expose any race that ours would.
    if (earlier.thread->warp() != visit.thread->warp()) return;
    if (earlier.thread == visit.thread) {
      earlier = visit;
      return;
    }
  }
  visits.push_back(visit);
}

}  // namespace

void note_new_block() {
  first_epoch_of_block = ++epoch;
  const size_t bytes = kMaxStaticSharedBytes + launch.dynamic_shared_bytes;
  if (history_of_byte.size() < bytes) history_of_byte.resize(bytes);
}

void note_barrier() { ++epoch; }

void note_syncwarp(int warp, unsigned lanes) {
  uint64_t merged[kWarpLanes] = {};
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (!(lanes >> lane & 1)) continue;
    uint64_t* clock = clocks[warp * kWarpLanes + lane];
    ++clock[lane];
    for (int other = 0; other < kWarpLanes; ++other) {
      if (clock[other] > merged[other]) merged[other] = clock[other];
    }
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (lanes >> lane & 1) memcpy(clocks[warp * kWarpLanes + lane], merged, sizeof merged);
  }
}

void check_shared_access(const Access& access, size_t offset) {
  const Visit visit = {running, access.kind, clocks[running->rank][running->lane()], trace_of(*running)};
  for (size_t byte = offset; byte < offset + access.bytes; ++byte) {
    History& history = history_of_byte[byte];
    if (history.epoch_of_visits != epoch) history.visits.clear();
    history.epoch_of_visits = epoch;
    for (const Visit& earlier : history.visits) {
      if (conflict(earlier.kind, access.kind) && !is_ordered_before_now(earlier)) fail_race(access, earlier);
    }
    if (access.kind == Kind::kWrite) history.epoch_of_write = epoch;
    if (history.epoch_of_write < first_epoch_of_block) fail_unwritten(access);
    record(history.visits, visit);
  }
}

}  // namespace emulator
