// Ending a launch early, with a message in place of a crash.
#pragma once

#include <atomic>

#include "launch.h"

#define FORMAT_CHECKED __attribute__((format(printf, 1, 2)))

namespace emulator {

// Part of a message. A fault jumps past destructors, so this has none.
struct Text {
  char chars[640];
};

FORMAT_CHECKED Text text(const char* format, ...);

// Calls `body`. Returns null, or the message if it ended in `fail` or in a signal such as SIGSEGV.
const char* catch_faults(void (*body)());
[[noreturn]] FORMAT_CHECKED void fail(const char* format, ...);

// Puts back the process's own signal handlers, as `catch_faults` does unless a fork cuts it short.
void restore_handlers();

// Set by Ctrl-C. Whoever sees it ends the launch.
inline std::atomic<bool> interrupted;

// The start of the shared library that `address` lies in, or null.
const char* library_holding(const void* address);

// Where `thread` called the engine. Only in a checked launch does that lead to lines of the source.
Trace trace_of(const Thread& thread);

// "thread (1, 0, 0)", and "block (2, 0, 0)" for the current block.
Text name_of(const Thread& thread);
Text name_of_block(uint64_t number = block_number);

// A marker that faults.py replaces by source lines.
Text at(const Trace& trace);

// "<block>, <running thread> <deed>" and where it happened, and a failure with that.
Text here(const Text& deed);
[[noreturn]] void fail_here(const char* kind, const Text& deed);

}  // namespace emulator
