// The engine's door for Python: run one launch, block after block, and say how it went.
#include "launch.h"

#include <cstdarg>
#include <cstdio>
#include <string>

#include "fault.h"
#include "global_races.h"
#include "ordering.h"
#include "scheduler.h"
#include "scratch.h"
#include "shared_memory.h"
#include "shared_races.h"
#include "sites.h"
#include "traffic.h"
#include "variables.h"

namespace emulator {
namespace {

Scratch<std::string> printed;

void run_grid() {
  Position& position = *launch.module->position;
  position.grid_size = launch.grid;
  position.block_size = launch.block;
  block_number = 0;
  create_threads();
  open_variables();
  forget_sites();
  note_new_launch();
  open_shared_memory();
  for (unsigned z = 0; z < launch.grid.z; ++z) {
    for (unsigned y = 0; y < launch.grid.y; ++y) {
      for (unsigned x = 0; x < launch.grid.x; ++x, ++block_number) {
        position.block_index = {x, y, z};
        poison_shared_memory();
        if (launch.check) note_new_block(), open_shared_history();
        if (launch.tally != nullptr) start_counting_block();
        run_block();
        if (launch.tally != nullptr) finish_counting_block();
      }
    }
  }
}

}  // namespace

// Returns null, or the description of the fault that ended the launch.
EMULATOR_EXPORT const char* emulator_launch(const Launch* request) {
  launch = *request;
  printed.clear();
  const char* fault = catch_faults(run_grid);
  abandon_threads();
  forget_global_accesses();
  return fault;
}

// For the child of a fork, if some other thread of its parent was in a launch.
EMULATOR_EXPORT void emulator_abandon_launch() {
  restore_handlers();
  running = nullptr;
  for (Thread& thread : threads) thread.fiber = nullptr;
  Fiber::abandon_pool();
  for (const Renewal& renewal : renewals) renewal.renew(renewal.object);
  forget_global_accesses();
}

// What the last launch printed. Python writes it out, so that it also shows in a notebook.
EMULATOR_EXPORT const char* emulator_output() { return printed.c_str(); }

EMULATOR_EXPORT int emulator_printf(const char* format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  const int length = vsnprintf(nullptr, 0, format, arguments);
  if (length > 0) {
    printed.append(length, '\0');
    vsnprintf(&printed[printed.size() - length], length + 1, format, again);
  }
  va_end(again);
  va_end(arguments);
  return length;
}

}  // namespace emulator
