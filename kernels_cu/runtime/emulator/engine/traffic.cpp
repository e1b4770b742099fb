// Lanes run one after another here, so a request stays open until its warp reaches a barrier or exits. Each
// lane that comes to the same moment of the program (see progress.cpp) joins it.
#include "traffic.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "launch.h"
#include "progress.h"
#include "scratch.h"
#include "sites.h"

namespace emulator {
namespace {

constexpr size_t kSectorBytes = 32, kBanks = 32, kBankBytes = 4, kWidestAccess = 16;
constexpr size_t kMaxOpenRequests = 1 << 17;

// Where an access lies in its array, and where it would lie on a GPU.
struct Place {
  int array;
  int64_t offset;
  uint64_t address;
};

struct Request {
  bool is_shared;
  Kind kind;
  unsigned bytes, lanes;
  int warp;
  uint32_t site;
  size_t next;  // In program order.
  Place places[kWarpLanes];

  bool has(int lane) const { return lanes >> lane & 1; }
};

// A ring through `next`. Entry 0 is no request, and marks both ends.
Scratch<std::vector<Request>> open_requests;
Scratch<std::unordered_map<uint64_t, size_t>> request_at_moment;
size_t last_request_of_lane[kWarpLanes];
uint32_t requests_of_block;
uint64_t bytes_of_thread[kMaxThreads][2][3];

void forget_requests() {
  open_requests.assign(1, Request{});
  request_at_moment.release();
  std::fill_n(last_request_of_lane, kWarpLanes, 0);
}

void join_request(uint64_t moment, bool is_shared, Kind kind, unsigned bytes, const Place& place) {
  const int lane = running->lane();
  size_t& last = last_request_of_lane[lane];
  for (;; moment = mix(moment, 1)) {
    const auto [entry, is_new] = request_at_moment.try_emplace(moment, open_requests.size());
    if (is_new) {
      open_requests.push_back(
          {is_shared, kind, bytes, 0, running->warp(), site_of(*running), open_requests[last].next, {}});
      open_requests[last].next = entry->second;
    }
    Request& request = open_requests[entry->second];
    if (request.has(lane)) continue;  // One moment has several requests if it moves a large struct.
    request.lanes |= 1u << lane;
    request.places[lane] = place;
    last = entry->second;
    return;
  }
}

// An instruction moves 1, 2, 4, 8 or 16 bytes a lane, so any other size takes several.
void count_access(const Access& access, bool is_shared, Place place) {
  uint64_t& most = launch.tally->most_bytes_of_a_thread[is_shared][int(access.kind)];
  most = std::max(most, bytes_of_thread[running->rank][is_shared][int(access.kind)] += access.bytes);
  const size_t piece = std::min(access.bytes & -access.bytes, kWidestAccess);
  uint64_t moment = moment_of(static_cast<const Frame*>(running->frame));
  moment = mix(mix(moment, piece), 2 * int(access.kind) + is_shared);
  for (size_t done = 0; done < access.bytes; done += piece) {
    join_request(mix(moment, done), is_shared, access.kind, piece, place);
    place.offset += piece;
    place.address += piece;
  }
}

// The sectors, or the words, that some consecutive lanes touch.
struct Units {
  uint64_t numbers[kWarpLanes * (kWidestAccess / kBankBytes + 1)];
  size_t count = 0;

  Units(const Request& request, int first_lane, int lanes, size_t unit_bytes) {
    for (int lane = first_lane; lane < first_lane + lanes; ++lane) {
      if (!request.has(lane)) continue;
      const uint64_t first = request.places[lane].address, last = first + request.bytes - 1;
      for (uint64_t unit = first / unit_bytes; unit <= last / unit_bytes; ++unit) numbers[count++] = unit;
    }
  }

  void drop_repeats() {
    std::sort(numbers, numbers + count);
    count = std::unique(numbers, numbers + count) - numbers;
  }
};

uint64_t sectors_of(const Request& request) {
  Units sectors(request, 0, kWarpLanes, kSectorBytes);
  sectors.drop_repeats();
  return sectors.count;
}

// A wavefront takes one word from each bank. That is enough for a whole warp of 4-byte accesses, half a warp
// of 8-byte ones, or a quarter of 16-byte ones. Lanes share a word for free, unless each has to update it.
uint64_t conflicts_of(const Request& request) {
  const int lanes = kBanks * kBankBytes / std::max<size_t>(request.bytes, kBankBytes);
  uint64_t conflicts = 0;
  for (int first_lane = 0; first_lane < kWarpLanes; first_lane += lanes) {
    Units words(request, first_lane, lanes, kBankBytes);
    if (request.kind != Kind::kAtomic) words.drop_repeats();
    int words_of_bank[kBanks] = {}, wavefronts = 1;
    for (size_t i = 0; i < words.count; ++i) {
      wavefronts = std::max(wavefronts, ++words_of_bank[words.numbers[i] % kBanks]);
    }
    conflicts += wavefronts - 1;
  }
  return conflicts;
}

void keep_touches(const Request& request, Tally& tally) {
  for (int lane = 0; lane < kWarpLanes && tally.touch_count < tally.touch_capacity; ++lane) {
    if (!request.has(lane)) continue;
    const Place& place = request.places[lane];
    tally.touches[tally.touch_count++] = {place.offset,
                                          uint32_t(block_number),
                                          requests_of_block,
                                          int16_t(place.array),
                                          uint16_t(request.warp * kWarpLanes + lane),
                                          uint16_t(request.kind),
                                          uint16_t(request.bytes)};
  }
  ++requests_of_block;
}

}  // namespace

void start_counting_block() {
  memset(bytes_of_thread, 0, thread_count * sizeof bytes_of_thread[0]);
  requests_of_block = 0;
  reset_progress();
  forget_requests();
}

void finish_counting_block() {
  Tally& tally = *launch.tally;
  if (tally.touch_count < tally.touch_capacity) ++tally.blocks_kept;
}

void count_global_access(const Access& access, const Buffer& buffer) {
  const uint64_t address = uintptr_t(access.address) - buffer.misalignment;
  count_access(access, false, {buffer.argument, access.address - buffer.origin, address});
}

void count_shared_access(const Access& access, const SharedArray& array) {
  const int64_t offset = access.address - array.begin;
  count_access(access, true, {-1 - array.slot, offset, array.offset + offset});
}

void close_requests() {
  Tally& tally = *launch.tally;
  for (size_t index = open_requests[0].next; index != 0; index = open_requests[index].next) {
    const Request& request = open_requests[index];
    Site& site = sites[request.site];
    Counts& counts = (request.is_shared ? site.shared : site.global)[int(request.kind)];
    ++counts.requests;
    counts.bytes += request.bytes * __builtin_popcount(request.lanes);
    counts.cost += request.is_shared ? conflicts_of(request) : sectors_of(request);
    keep_touches(request, tally);
  }
  forget_requests();
}

bool has_too_many_open_requests() { return open_requests.size() > kMaxOpenRequests; }

}  // namespace emulator
