// The rule is that of shared_races.cpp, with two exceptions that real kernels rely on:
//
//   - Threads may store equal values to one address, as they do to raise a flag.
//   - Volatile accesses may carry a signal from one warp to another.
//
// Global memory is large and its history lasts for the whole launch, so less is kept. Memory is cut into
// pages, and a page into cells as wide as its narrowest access. A cell remembers two reads and two other
// accesses.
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
  size_t cell_bytes = kWidestCell;
  Trail reads, changes;
};

Scratch<std::unordered_map<uintptr_t, Page>> pages;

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

void narrow_cells(Page& page, size_t cell_bytes) {
  for (Layer* layer :
       {&page.reads.latest, &page.reads.unordered, &page.changes.latest, &page.changes.unordered}) {
    if (layer->empty()) continue;
    Layer finer(kPageBytes / cell_bytes);
    for (size_t cell = 0; cell < finer.size(); ++cell)
      finer[cell] = (*layer)[cell * cell_bytes / page.cell_bytes];
    layer->swap(finer);
  }
  page.cell_bytes = cell_bytes;
}

Visit visit_in(const Layer& layer, size_t cell) { return layer.empty() ? Visit{} : layer[cell]; }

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

// Whether the latest change of a cell stands for the unordered ones before it. It does if they all stored
// what it stored, or if it is an atomic that saw them all, as when the last block to finish resets their
// counter.
bool stands_for_the_rest(const Visit& latest, const Visit& visit) {
  const Kind successor = latest.kind() == Kind::kWrite ? Kind::kRead : Kind::kWrite;
  return visit.kind() == successor && is_ordered_before_now(latest);
}

[[noreturn]] void fail_global_race(const Access& access, uint32_t site, const Visit& earlier,
                                   const char* detail) {
  fail("global-memory race: %s, %s %s%s%s\nand with %s, %s", name_of_block().chars, name_of(*running).chars,
       describe(access).chars, detail, at(sites[site].trace).chars,
       earlier.time >= block_start ? "no barrier in between" : "nothing to order the two blocks",
       describe(earlier).chars);
}

void check_cell(const Access& access, const Visit& visit, const Page& page, size_t cell,
                const char* address) {
  const Visit latest = visit_in(page.changes.latest, cell);
  Visit unordered = visit_in(page.changes.unordered, cell);
  if (unordered.time != 0 && stands_for_the_rest(latest, visit)) unordered = {};
  for (const Visit& earlier :
       {latest, unordered, visit_in(page.reads.latest, cell), visit_in(page.reads.unordered, cell)}) {
    if (!races(earlier, visit)) continue;
    if (earlier.kind() != visit.kind()) fail_global_race(access, visit.site, earlier, "");
    overwrites.push_back({const_cast<char*>(address), page.cell_bytes, {}, earlier});
    memcpy(overwrites.back().old_value, address, page.cell_bytes);
    overwriting_store = access;
    overwriting_site = visit.site;
  }
}

void remember(const Visit& visit, Page& page, size_t cell) {
  Trail& trail = visit.kind() == Kind::kRead ? page.reads : page.changes;
  const size_t cells = kPageBytes / page.cell_bytes;
  trail.latest.resize(cells);
  const Visit previous = trail.latest[cell], unordered = visit_in(trail.unordered, cell);
  trail.latest[cell] = visit;
  const bool is_overwritten = visit.kind() == Kind::kWrite && previous.kind() == Kind::kAtomic;
  if (unordered.time != 0 && !is_overwritten && !is_ordered_before_now(unordered)) return;
  if (previous.time != 0 && !is_ordered_before_now(previous)) {
    trail.unordered.resize(cells);
    trail.unordered[cell] = previous;
  } else if (unordered.time != 0) {
    trail.unordered[cell] = {};
  }
}

}  // namespace

void check_global_access(const Access& access) {
  // A struct's copy may show its store before its load, so only the next change proves that a store is done.
  if (access.kind != Kind::kRead) check_stored_value();
  if (access.kind == Kind::kAtomic || access.is_volatile) note_signal(access);
  const Visit visit = visit_of(access);
  const uintptr_t begin = uintptr_t(access.address), end = begin + access.bytes;
  const size_t width = (begin | end) & -(begin | end);
  for (uintptr_t address = begin; address < end;) {
    Page& page = pages[address / kPageBytes];
    if (width < page.cell_bytes) narrow_cells(page, width);
    const size_t cell = address % kPageBytes / page.cell_bytes;
    check_cell(access, visit, page, cell, reinterpret_cast<const char*>(address));
    remember(visit, page, cell);
    address += page.cell_bytes;
  }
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
  overwrites.clear();
}

}  // namespace emulator
