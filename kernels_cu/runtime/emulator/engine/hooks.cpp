// The accesses that a kernel makes through the engine.
#include <cstring>

#include "launch.h"

EMULATOR_EXPORT void emulator_atomic_load(void* value, const void* address, size_t bytes) {
  memcpy(value, address, bytes);
}

EMULATOR_EXPORT void emulator_atomic_store(void* address, const void* value, size_t bytes) {
  memcpy(address, value, bytes);
}
