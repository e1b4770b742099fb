// Three things order the accesses of two threads.
//
// Barriers cut a block's life into epochs, and accesses in different epochs are ordered.
//
// __syncwarp orders its lanes. To follow chains of those, each thread keeps a vector clock: for each lane of
// its warp, the time of that lane's last __syncwarp that it has heard of, directly or through other lanes.
//
// A fence and then a signal publish a thread's accesses to whoever sees the signal, in any block:
//
//   partial[block] = sum;  __threadfence();  atomicAdd(&done, 1);       // one block
//   if (atomicAdd(&done, 1) == blocks - 1) total = partial[0] + ...;    // another
//
// A vector clock over the whole grid would be too large. So a warp keeps only the time of the latest signal
// that it has seen, and is taken to know all that was published by then. That can miss a race, but cannot
// invent one.
#include "ordering.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "scratch.h"
#include "sites.h"

namespace emulator {
namespace {

constexpr int kMaxWarps = kMaxThreads / kWarpLanes;
enum Scope { kBlockScope, kDeviceScope, kScopes };

uint64_t clocks[kMaxThreads][kWarpLanes];

// The current block's fences of one scope. Each entry, one for a warp, is a time before which accesses count.
struct Fences {
  uint64_t own[kMaxWarps];      // Its last fence, which covers its own accesses,
  uint64_t others[kMaxWarps];   // and the other warps' before the barrier before that.
  uint64_t settled[kMaxWarps];  // Its accesses that any fence covered before the last barrier.
};

Fences fences[kScopes];
bool block_has_fenced;
uint64_t latest_signal_seen[kMaxWarps];

struct Publication {
  uint64_t accesses_before, time;
};

Scratch<std::unordered_map<uint64_t, std::vector<Publication>>> publications;
Scratch<std::unordered_map<const char*, uint64_t>> time_of_signal;

uint64_t publisher(uint32_t block, int warp, int scope) {
  return (uint64_t(block) * kMaxWarps + warp) * kScopes + scope;
}

void publish(int scope) {
  const Fences& made = fences[scope];
  for (int warp = 0; warp * kWarpLanes < thread_count; ++warp) {
    const uint64_t covered = warp == running->warp() ? made.own[warp] : made.others[running->warp()];
    const uint64_t before = std::max(covered, made.settled[warp]);
    if (before <= block_start) continue;
    std::vector<Publication>& list = publications[publisher(block_number, warp, scope)];
    if (list.empty() || list.back().accesses_before < before) list.push_back({before, now});
  }
}

bool was_published_by(const Visit& visit, uint64_t time) {
  const Scope scope = visit.time >= block_start ? kBlockScope : kDeviceScope;
  const auto found = publications.find(publisher(visit.block, visit.warp(), scope));
  if (found == publications.end()) return false;
  const auto first = std::partition_point(found->second.begin(), found->second.end(), [&](Publication made) {
    return made.accesses_before <= visit.time;
  });
  return first != found->second.end() && first->time <= time;
}

}  // namespace

Visit visit_of(const Access& access) {
  return {now,   uint64_t(running->rank), uint64_t(access.kind), access.is_volatile, access.may_be_read,
          false, uint32_t(block_number),  site_of(*running)};
}

bool conflict(const Visit& first, const Visit& second) {
  if (first.kind() == Kind::kWrite || second.kind() == Kind::kWrite) return true;
  return first.kind() != second.kind() && !first.may_be_read && !second.may_be_read;
}

Text describe(const Visit& visit) {
  static const char* const kDeeds[] = {"read it", "wrote it", "atomically updated it"};
  const Text block = visit.time >= block_start ? Text{} : text("%s, ", name_of_block(visit.block).chars);
  return text("%s%s %s%s", block.chars, name_of(threads[visit.rank]).chars,
              visit.is_copy ? "waited for its copy to arrive there" : kDeeds[visit.kind_bits],
              at(sites[visit.site].trace).chars);
}

void note_new_launch() {
  publications.release();
  time_of_signal.release();
}

void note_new_block() {
  block_start = epoch_start = ++now;
  block_has_fenced = false;
  std::fill_n(latest_signal_seen, kMaxWarps, 0);
}

void note_barrier() {
  epoch_start = ++now;
  std::fill_n(latest_signal_seen, kMaxWarps,
              *std::max_element(latest_signal_seen, latest_signal_seen + kMaxWarps));
  if (!block_has_fenced) return;
  for (Fences& made : fences) {
    const uint64_t all = *std::max_element(made.others, made.others + kMaxWarps);
    for (int warp = 0; warp < kMaxWarps; ++warp) made.settled[warp] = std::max(made.own[warp], all);
  }
}

void note_syncwarp(int warp, unsigned lanes) {
  uint64_t merged[kWarpLanes] = {};
  ++now;
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (!(lanes >> lane & 1)) continue;
    uint64_t* clock = clocks[warp * kWarpLanes + lane];
    clock[lane] = now;
    for (int other = 0; other < kWarpLanes; ++other) merged[other] = std::max(merged[other], clock[other]);
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (lanes >> lane & 1) memcpy(clocks[warp * kWarpLanes + lane], merged, sizeof merged);
  }
}

void note_signal(const Access& access) {
  uint64_t& seen = latest_signal_seen[running->warp()];
  if (access.kind != Kind::kWrite && !time_of_signal.empty()) {
    const auto found = time_of_signal.find(access.address);
    if (found != time_of_signal.end()) seen = std::max(seen, found->second);
  }
  if (access.kind == Kind::kRead || !block_has_fenced) return;
  time_of_signal[access.address] = ++now;
  for (int scope = 0; scope < kScopes; ++scope) publish(scope);
}

bool is_ordered_before_now(const Visit& visit) {
  if (visit.time >= block_start) {
    if (visit.time < epoch_start || visit.rank == running->rank) return true;
    const uint64_t heard = clocks[running->rank][visit.rank % kWarpLanes];
    if (visit.warp() == running->warp() && heard > visit.time) return true;
  }
  return has_heard_since(visit) && was_published_by(visit, latest_signal_seen[running->warp()]);
}

bool has_heard_since(const Visit& visit) { return latest_signal_seen[running->warp()] >= visit.time; }

EMULATOR_EXPORT void emulator_fence(bool is_device_wide) {
  if (!launch.check) return;
  block_has_fenced = true;
  ++now;
  for (int scope = 0; scope <= (is_device_wide ? kDeviceScope : kBlockScope); ++scope) {
    fences[scope].own[running->warp()] = now;
    fences[scope].others[running->warp()] = epoch_start;
  }
}

}  // namespace emulator
