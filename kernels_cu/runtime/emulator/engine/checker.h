// Checked mode: every load and store of a kernel comes here before it happens.
#pragma once

#include "abi.h"
#include "fault.h"

namespace emulator {

enum class Kind { kRead, kWrite, kAtomic };

struct Access {
  const char* address;
  size_t bytes;
  Kind kind;
  bool is_volatile = false;
  bool may_be_read = false;  // An atomic that a plain load does not race with.
};

// Returns only if the running thread may make the access.
void check_access(const Access& access);

[[noreturn]] void fail_misaligned(const char* address, size_t alignment);

// "reads 4 bytes at byte 64 of argument 1 (...)".
Text describe(const Access& access);

}  // namespace emulator
