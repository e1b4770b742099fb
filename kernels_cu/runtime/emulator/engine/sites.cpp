#include "sites.h"

#include <unordered_map>

#include "fault.h"

namespace emulator {
namespace {

Scratch<std::unordered_map<uint64_t, uint32_t>> site_with_hash;

// Nearly every access asks, so recent answers are kept where they take no search.
struct Answer {
  uint64_t hash;
  uint32_t site;
};

Answer recent_answers[256];

}  // namespace

void forget_sites() {
  sites.clear();
  site_with_hash.release();
  for (Answer& answer : recent_answers) answer = {};
}

uint32_t site_of(const Thread& thread) {
  uint64_t hash = 1;
  for_each_call(thread,
                [&](const char* call) { hash = (hash ^ hash >> 31 ^ uintptr_t(call)) * 0x9e3779b97f4a7c15; });
  Answer& answer = recent_answers[hash >> 56];
  if (answer.hash != hash) {
    const auto [entry, is_new] = site_with_hash.try_emplace(hash, sites.size());
    if (is_new) sites.push_back({trace_of(thread)});
    answer = {hash, entry->second};
  }
  return answer.site;
}

Site& counts_at(const Thread& thread) {
  const uint32_t site = site_of(thread);
  return sites[site];
}

// For Python, after a launch.
EMULATOR_EXPORT const Site* emulator_sites(size_t* count) {
  *count = sites.size();
  return sites.data();
}

}  // namespace emulator
