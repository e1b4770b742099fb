// State that no launch hands on to the next.
//
// A process that forks while another of its threads runs a kernel gets a copy of the engine in the middle of
// some step, and no thread to finish it. A container may then be half updated, so the child abandons them
// all.
#pragma once

#include <new>
#include <vector>

namespace emulator {

struct Renewal {
  void* object;
  void (*renew)(void* object);
};

inline std::vector<Renewal> renewals;

template <typename Container>
struct Scratch : Container {
  Scratch() {
    renewals.push_back({static_cast<Container*>(this), [](void* object) { new (object) Container(); }});
  }

  // Unlike `clear`, this gives the memory back, and does not cost as much as the largest table there ever
  // was.
  void release() { Container().swap(*this); }
};

}  // namespace emulator
