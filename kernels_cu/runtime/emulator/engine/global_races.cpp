// The rule is that of shared_races.cpp, with two exceptions that real kernels rely on:
//
//   - Threads may store equal values to one address, as they do to raise a flag.
//   - Volatile accesses may carry a signal from one warp to another.
//
// Global memory is large and its history lasts for the whole launch, so less is kept. Memory is cut into
// pages, and a page into cells as wide as its narrowest access. A cell remembers two visits of each kind.
#include "global_races.h"

#include <cstring>
#include <unordered_map>

#include "ordering.h"
#include "scratch.h"
#include "sites.h"

namespace emulator {
namespace {

constexpr size_t kPageBytes = 1024, kWidestCell = 16;

// A visit for each cell of a page, or nothing until one is needed. Most pages are only ever written once.
using Layer = std::vector<Visit>;

struct Trail {
  Layer latest;
  Layer unordered;  // The first visit that its successor was not ordered after.
};

struct Page {
  int cell_shift = __builtin_ctz(kWidestCell);
  Trail trails[3];  // By Kind.

  size_t cell_bytes() const { return size_t(1) << cell_shift; }
};

Scratch<std::unordered_map<uintptr_t, Page>> pages;
Page* last_page;
uintptr_t last_page_number;

// A store is seen before it happens, when its value is not yet known.
struct Overwrite {
  char* address;
  size_t bytes;
  char old_value[kWidestCell];
  Visit earlier;
};

Scratch<std::vector<Overwrite>> overwrites;
Access overwriting_store;
uint32_t overwriting_site;

__attribute__((noinline)) void turn_to_page(uintptr_t number) {
  last_page = &pages[number], last_page_number = number;
}

inline Page& page_numbered(uintptr_t number) {
  if (last_page == nullptr || number != last_page_number) turn_to_page(number);
  return *last_page;
}

void narrow_cells(Page& page, int cell_shift) {
  for (Trail& trail : page.trails) {
    for (Layer* layer : {&trail.latest, &trail.unordered}) {
      if (layer->empty()) continue;
      Layer finer(kPageBytes >> cell_shift);
      for (size_t cell = 0; cell < finer.size(); ++cell)
        finer[cell] = (*layer)[cell << cell_shift >> page.cell_shift];
      layer->swap(finer);
    }
  }
  page.cell_shift = cell_shift;
}

bool is_exchange_of_signals(const Visit& earlier, const Visit& visit) {
  if (earlier.kind() == Kind::kAtomic) return visit.is_volatile;
  if (visit.kind() == Kind::kAtomic) return earlier.is_volatile;
  if (!earlier.is_volatile || !visit.is_volatile) return false;
  if (earlier.kind() == visit.kind()) return has_heard_since(earlier);
  // Within a warp, volatile is how old code counted on lanes to run in step. They no longer do.
  return earlier.time < block_start || earlier.warp() != visit.warp();
}

bool races(const Visit& earlier, const Visit& visit) {
  return earlier.time != 0 && conflict(earlier, visit) && !is_exchange_of_signals(earlier, visit) &&
         !is_ordered_before_now(earlier);
}

// Whether the latest visit of a trail stands for the unordered ones before it. For a reader, a store does, as
// they all stored that value. For a writer, an atomic does, as when the last block to finish resets a
// counter.
bool stands_for_the_rest(const Visit& latest, const Visit& visit) {
  const bool is_value = latest.kind() == Kind::kWrite && visit.kind() == Kind::kRead;
  const bool is_ticket = latest.kind() == Kind::kAtomic && visit.kind() == Kind::kWrite;
  return (is_value || is_ticket) && is_ordered_before_now(latest);
}

[[noreturn]] void fail_global_race(const Access& access, uint32_t site, const Visit& earlier,
                                   const char* detail) {
  fail("global-memory race: %s, %s %s%s%s\nand with %s, %s", name_of_block().chars, name_of(*running).chars,
       describe(access).chars, detail, at(sites[site].trace).chars,
       earlier.time >= block_start ? "no barrier in between" : "nothing to order the two blocks",
       describe(earlier).chars);
}

void judge(const Access& access, const Visit& visit, const Visit& earlier, char* cell, size_t bytes) {
  if (!races(earlier, visit)) return;
  if (earlier.kind() != visit.kind()) fail_global_race(access, visit.site, earlier, "");
  overwrites.push_back({cell, bytes, {}, earlier});
  memcpy(overwrites.back().old_value, cell, bytes);
  overwriting_store = access;
  overwriting_site = visit.site;
}

void check_cell(const Access& access, const Visit& visit, Page& page, size_t cell, char* address) {
  for (Kind kind : {Kind::kWrite, Kind::kAtomic, Kind::kRead}) {
    Trail& trail = page.trails[int(kind)];
    if (trail.latest.empty() || (kind == visit.kind() && kind != Kind::kWrite)) continue;
    judge(access, visit, trail.latest[cell], address, page.cell_bytes());
    if (trail.unordered.empty() || trail.unordered[cell].time == 0) continue;
    if (!stands_for_the_rest(trail.latest[cell], visit)) {
      judge(access, visit, trail.unordered[cell], address, page.cell_bytes());
    } else if (kind == Kind::kAtomic) {
      trail.unordered[cell] = {};
    }
  }
}

void remember(const Visit& visit, Page& page, size_t cell) {
  Trail& trail = page.trails[visit.kind_bits];
  if (trail.latest.empty()) trail.latest.resize(kPageBytes >> page.cell_shift);
  const Visit previous = trail.latest[cell];
  trail.latest[cell] = visit;
  if (previous.time == 0 || is_ordered_before_now(previous)) return;
  if (trail.unordered.empty()) trail.unordered.resize(trail.latest.size());
  Visit& unordered = trail.unordered[cell];
  if (unordered.time == 0 || is_ordered_before_now(unordered)) unordered = previous;
}

// A thread that sums in memory makes the same two accesses over and over, and only the first can be news.
bool is_repeat(const Access& access) {
  const uintptr_t address = uintptr_t(access.address);
  const Page& page = page_numbered(address / kPageBytes);
  const Trail& trail = page.trails[int(access.kind)];
  if (trail.latest.empty() || access.bytes != page.cell_bytes() || (address & (access.bytes - 1)) != 0)
    return false;
  const size_t cell = address % kPageBytes >> page.cell_shift;
  const Visit& latest = trail.latest[cell];
  const bool is_alone = trail.unordered.empty() || trail.unordered[cell].time == 0;
  return is_alone && latest.time == now && latest.rank == running->rank && !latest.is_volatile;
}

// Not inlined, so that a repeat does not pay for its registers.
__attribute__((noinline)) void check_and_remember(const Access& access) {
  const Visit visit = visit_of(access);
  const uintptr_t begin = uintptr_t(access.address), end = begin + access.bytes;
  const int shift = __builtin_ctzll(begin | end);
  for (uintptr_t address = begin; address < end;) {
    Page& page = page_numbered(address / kPageBytes);
    if (shift < page.cell_shift) narrow_cells(page, shift);
    const size_t cell = address % kPageBytes >> page.cell_shift;
    check_cell(access, visit, page, cell, reinterpret_cast<char*>(address));
    remember(visit, page, cell);
    address += page.cell_bytes();
  }
}

}  // namespace

void check_global_access(const Access& access) {
  // A struct's copy may show its store before its load, so only the next change proves that a store is done.
  if (!overwrites.empty() && access.kind != Kind::kRead) check_stored_value();
  if (access.kind == Kind::kAtomic || access.is_volatile) {
    note_signal(access);
  } else if (is_repeat(access)) {
    return;
  }
  check_and_remember(access);
}

void check_stored_value() {
  for (const Overwrite& overwrite : overwrites) {
    if (memcmp(overwrite.address, overwrite.old_value, overwrite.bytes) == 0) continue;
    for (const Overwrite& undone : overwrites) memcpy(undone.address, undone.old_value, undone.bytes);
    fail_global_race(overwriting_store, overwriting_site, overwrite.earlier, ", and changes the value");
  }
  overwrites.clear();
}

void forget_global_accesses() {
  pages.release();
  last_page = nullptr;
  overwrites.clear();
}

}  // namespace emulator
