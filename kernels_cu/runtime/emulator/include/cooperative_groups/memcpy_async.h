// Stands in for CUDA's header of this name.
#pragma once

#include "../cooperative_groups.h"

namespace cooperative_groups {

// The group's threads take turns at the pieces. Only aligned words on their way to shared memory go unwaited.
template <typename T>
void memcpy_async(const thread_group& group, T* destination, const T* source, size_t bytes) {
  char* to = reinterpret_cast<char*>(destination);
  const char* from = reinterpret_cast<const char*>(source);
  const size_t bits = reinterpret_cast<size_t>(to) | reinterpret_cast<size_t>(from) | bytes | 16,
               piece = bits & -bits;
  const bool is_asynchronous = piece >= 4 && __isShared(to) && !__isShared(from);
  for (size_t done = group.thread_rank() * piece; done < bytes; done += group.size() * piece) {
    if (is_asynchronous) emulator_copy_async(to + done, from + done, piece, piece);
    if (!is_asynchronous) memcpy(to + done, from + done, piece);
  }
  emulator_commit_copies();
}

template <typename T>
void memcpy_async(const thread_group& group, T* destination, size_t room, const T* source, size_t count) {
  memcpy_async(group, destination, source, min(room, count) * sizeof(T));
}

template <unsigned kPending, typename Group>
void wait_prior(const Group& group) {
  emulator_wait_for_copies(kPending);
  group.sync();
}

template <typename Group>
void wait(const Group& group) {
  wait_prior<0>(group);
}

}  // namespace cooperative_groups
