// Two accesses to one byte race if they conflict and nothing orders them (see ordering.cpp). That does not
// depend on which happened to run first, so one run finds the race.
//
// An asynchronous copy may write at any time from its start to its thread's wait. So it counts as a store at
// both ends, and no thread may touch its target in between.
#include "shared_races.h"

#include <algorithm>
#include <array>

#include "launch.h"
#include "ordering.h"
#include "scratch.h"
#include "shared_memory.h"
#include "sites.h"

namespace emulator {
namespace {

struct History {
  uint64_t time_of_write = 0, epoch_of_visits = 0;
  Visit copy = {};            // The start of a copy that has not been waited for.
  std::vector<Visit> visits;  // The last plain write in that epoch, and what came after it.
};

Scratch<std::vector<History>> history_of_byte;

struct Copy {
  size_t offset, bytes;
  size_t later_commits;  // 0 until it is in a group, 1 while that is the thread's latest, and so on.
};

Scratch<std::array<std::vector<Copy>, kMaxThreads>> copies_of_thread;

[[noreturn]] void fail_shared_race(const Access& access, const Visit& earlier) {
  fail("shared-memory race: %s\nand with no barrier in between, %s", here(describe(access)).chars,
       describe(earlier).chars);
}

[[noreturn]] void fail_unwritten(const Access& access) {
  fail_here("read of unwritten shared memory",
            text("%s, before any thread of the block has written there; is a barrier missing?",
                 describe(access).chars));
}

[[noreturn]] void fail_unfinished_copy(const Access& access, size_t byte, const Visit& start) {
  const char* omission = "waited for";
  for (const Copy& copy : copies_of_thread[start.rank]) {
    if (byte - copy.offset < copy.bytes && copy.later_commits == 0) omission = "committed and waited for";
  }
  fail("unfinished copy: %s\nbut %s has not %s its asynchronous copy to it%s", here(describe(access)).chars,
       name_of(threads[start.rank]).chars, omission, at(sites[start.site].trace).chars);
}

// Keeps at most one visit of each kind from each lane of one warp.
void record(History& history, const Visit& visit) {
  // Whatever would race with an earlier visit also races with a write that is ordered after it.
  if (visit.kind() == Kind::kWrite) history.visits.clear();
  for (Visit& earlier : history.visits) {
    if (earlier.kind() != visit.kind()) continue;
    // Warps take turns, so that one is done with this epoch. Its visit will expose any race that ours would.
    if (earlier.warp() != visit.warp()) return;
    if (earlier.rank == visit.rank) {
      earlier = visit;
      return;
    }
  }
  history.visits.push_back(visit);
}

}  // namespace

void open_shared_history() {
  const size_t bytes = kMaxStaticSharedBytes + launch.dynamic_shared_bytes;
  if (history_of_byte.size() < bytes) history_of_byte.resize(bytes);
  for (int rank = 0; rank < thread_count; ++rank) copies_of_thread[rank].clear();
}

void check_shared_access(const Access& access, size_t offset) {
  if (access.kind == Kind::kAtomic) note_signal(access);
  const Visit visit = visit_of(access);
  for (size_t byte = offset; byte < offset + access.bytes; ++byte) {
    History& history = history_of_byte[byte];
    if (history.copy.time >= block_start) fail_unfinished_copy(access, byte, history.copy);
    if (history.epoch_of_visits != epoch_start) history.visits.clear();
    history.epoch_of_visits = epoch_start;
    for (const Visit& earlier : history.visits) {
      if (conflict(earlier, visit) && !is_ordered_before_now(earlier)) fail_shared_race(access, earlier);
    }
    if (access.kind == Kind::kWrite) history.time_of_write = visit.time;
    if (history.time_of_write < block_start) fail_unwritten(access);
    record(history, visit);
  }
}

void note_copy_under_way(const Access& store) {
  const SharedArray& array = *shared_array_near(store.address);
  const size_t offset = array.offset + (store.address - array.begin);
  const Visit start = visit_of(store);
  for (size_t byte = offset; byte < offset + store.bytes; ++byte) history_of_byte[byte].copy = start;
  copies_of_thread[running->rank].push_back({offset, store.bytes, 0});
}

EMULATOR_EXPORT void emulator_commit_copies() {
  if (!launch.check) return;
  for (Copy& copy : copies_of_thread[running->rank]) ++copy.later_commits;
}

EMULATOR_EXPORT void emulator_wait_for_copies(size_t pending_groups) {
  if (!launch.check) return;
  REMEMBER_CALLER();
  Visit arrival = visit_of({nullptr, 0, Kind::kWrite});
  arrival.is_copy = true;
  std::vector<Copy>& copies = copies_of_thread[running->rank];
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->later_commits > pending_groups; ++copy) {
    for (size_t byte = copy->offset; byte < copy->offset + copy->bytes; ++byte) {
      History& history = history_of_byte[byte];
      history.copy = {};
      history.epoch_of_visits = epoch_start;
      record(history, arrival);
    }
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace emulator
