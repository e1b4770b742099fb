// The engine's door for Python: run one launch, block after block, and say how it went.
#include "launch.h"

#include <cstdarg>
#include <cstdio>
#include <string>

#include "fault.h"
#include "races.h"
#include "scheduler.h"
#include "shared_memory.h"
#include "traffic.h"

namespace emulator {
namespace {

std::string printed;

void run_grid() {
  Position& position = *launch.module->position;
  position.grid_size = launch.grid;
  position.block_size = launch.block;
  create_threads();
  open_shared_memory();
  for (unsigned z = 0; z < launch.grid.z; ++z) {
    for (unsigned y = 0; y < launch.grid.y; ++y) {
      for (unsigned x = 0; x < launch.grid.x; ++x) {
        position.block_index = {x, y, z};
        poison_shared_memory();
        if (launch.check) note_new_block();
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
  return fault;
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
