#include "sites.h"

#include <unordered_map>

#include "fault.h"
#include "progress.h"

namespace emulator {
namespace {

Scratch<std::unordered_map<uint64_t, uint32_t>> site_with_hash;

}  // namespace

void forget_sites() {
  sites.clear();
  site_with_hash.release();
}

uint32_t site_of(const Thread& thread) {
  const Trace trace = trace_of(thread);
  uint64_t hash = 0;
  for (int depth = 0; depth < Trace::kDepth && trace.calls[depth] != 0; ++depth) {
    hash = mix(hash, trace.calls[depth]);
  }
  const auto [entry, is_new] = site_with_hash.try_emplace(hash, sites.size());
  if (is_new) sites.push_back({trace});
  return entry->second;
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
