// Warp-wide operations. Each lane leaves a record of its inputs on its own stack and waits. When all have
// arrived, one function sees every record and fills in the results.
#include "fault.h"
#include "launch.h"
#include "ordering.h"
#include "scheduler.h"

namespace emulator {
namespace {

// Of all the collectives, only __syncwarp orders memory accesses. A lane's record is its Thread.
void order_accesses(void* const* records) {
  if (!launch.check) return;
  int warp = 0;
  unsigned lanes = 0;
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (records[lane] == nullptr) continue;
    warp = static_cast<Thread*>(records[lane])->warp();
    lanes |= 1u << lane;
  }
  note_syncwarp(warp, lanes);
}

struct Vote {
  bool predicate;
  unsigned ballot;
};

void count_votes(void* const* records) {
  unsigned ballot = 0;
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (const Vote* vote = static_cast<Vote*>(records[lane])) ballot |= unsigned(vote->predicate) << lane;
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (Vote* vote = static_cast<Vote*>(records[lane])) vote->ballot = ballot;
  }
}

struct Exchange {
  unsigned long long offered;
  int source_lane;
  unsigned long long received = ~0ull;  // Poison, unless the source takes part.
  bool answered = false;
};

void exchange_values(void* const* records) {
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    Exchange* exchange = static_cast<Exchange*>(records[lane]);
    if (exchange == nullptr || records[exchange->source_lane] == nullptr) continue;
    exchange->received = static_cast<Exchange*>(records[exchange->source_lane])->offered;
    exchange->answered = true;
  }
}

struct Gathering {
  unsigned long long offered;
  unsigned long long* received;
  unsigned lanes = 0;
};

void gather_values(void* const* records) {
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    Gathering* gathering = static_cast<Gathering*>(records[lane]);
    for (int source = 0; gathering != nullptr && source < kWarpLanes; ++source) {
      if (records[source] == nullptr) continue;
      gathering->received[source] = static_cast<Gathering*>(records[source])->offered;
      gathering->lanes |= 1u << source;
    }
  }
}

}  // namespace

EMULATOR_EXPORT unsigned emulator_gather(const char* name, unsigned mask, unsigned long long value,
                                         unsigned long long* values) {
  REMEMBER_CALLER();
  Gathering gathering = {value, values};
  wait_for_lanes(name, mask, &gathering, gather_values);
  return gathering.lanes;
}

EMULATOR_EXPORT void emulator_collective(const char* name, unsigned mask, void* record, Combine combine) {
  REMEMBER_CALLER();
  wait_for_lanes(name, mask, record, combine);
}

EMULATOR_EXPORT void emulator_syncwarp(unsigned mask) {
  REMEMBER_CALLER();
  wait_for_lanes("__syncwarp", mask, running, order_accesses);
}

EMULATOR_EXPORT unsigned emulator_ballot(const char* name, unsigned mask, bool predicate) {
  REMEMBER_CALLER();
  Vote vote = {predicate, 0};
  wait_for_lanes(name, mask, &vote, count_votes);
  return vote.ballot;
}

EMULATOR_EXPORT unsigned long long emulator_shuffle(const char* name, unsigned mask, unsigned long long value,
                                                    int source_lane) {
  REMEMBER_CALLER();
  Exchange exchange = {value, source_lane};
  wait_for_lanes(name, mask, &exchange, exchange_values);
  if (launch.check && !exchange.answered) {
    const char* reason = mask >> source_lane & 1 ? "has exited or does not exist" : "is outside the mask";
    fail_here("bad shuffle",
              text("calls %s with mask 0x%08x to read lane %d, which %s", name, mask, source_lane, reason));
  }
  return exchange.received;
}

}  // namespace emulator
