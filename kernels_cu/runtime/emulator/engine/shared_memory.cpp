// Each shared array sits alone in the middle of a wide slot:
//
//   |......... dynamic .........|......... tile .........|......... sums .........|
//
// On a GPU the arrays touch, and an index that runs off one lands in the next. Here it lands in the gap, and
// the slot tells which array was meant. Blocks run one at a time, so all blocks and kernels use the same
// slots.
#include "shared_memory.h"

#include <cstring>
#include <map>
#include <vector>

#include "fault.h"
#include "launch.h"

namespace emulator {
namespace {

constexpr size_t kSlotBytes = 1024 * 1024, kSlots = 128;
constexpr size_t kSlotAlignment = 1024;

// Untouched pages cost nothing.
alignas(kSlotAlignment) char slots[kSlots][kSlotBytes];

using StaticArrays = std::vector<SharedArray>;
std::map<const Module*, StaticArrays> arrays_of_module;
const StaticArrays* static_arrays;
SharedArray dynamic_array = {nullptr, slots[0] + kSlotBytes / 2, 0, kMaxStaticSharedBytes, 0, nullptr};

size_t packed_bytes(const StaticArrays& arrays) {
  return arrays.empty() ? 0 : arrays.back().offset + arrays.back().bytes;
}

void enforce_limits(size_t count, size_t bytes) {
  if (count >= kSlots) fail("the emulator takes at most %zu __shared__ variables", kSlots - 1);
  if (bytes > kMaxStaticSharedBytes) {
    fail("too much shared memory: %zu bytes are static; the limit is %zu", bytes, kMaxStaticSharedBytes);
  }
  if (bytes + dynamic_array.bytes > launch.shared_limit) {
    fail("too much shared memory: %zu bytes are static and %zu dynamic; the limit for both is %zu", bytes,
         dynamic_array.bytes, launch.shared_limit);
  }
}

}  // namespace

void open_shared_memory() {
  static_arrays = &arrays_of_module[launch.module];
  dynamic_array.bytes = launch.dynamic_shared_bytes;
  enforce_limits(static_arrays->size(), packed_bytes(*static_arrays));
}

void poison_shared_memory() {
  memset(dynamic_array.begin, kPoison, dynamic_array.bytes);
  for (const SharedArray& array : *static_arrays) memset(array.begin, kPoison, array.bytes);
}

const SharedArray* shared_array_in(size_t slot) {
  if (slot > static_arrays->size()) return nullptr;
  return slot == 0 ? &dynamic_array : &(*static_arrays)[slot - 1];
}

const SharedArray* shared_array_near(const char* address) {
  const size_t slot = (uintptr_t(address) - uintptr_t(slots)) / kSlotBytes;
  return slot < kSlots ? shared_array_in(slot) : nullptr;
}

// A variable in a function is declared when a thread first reaches it, and one outside when its library
// loads.
EMULATOR_EXPORT void* emulator_static_shared(const Module* module, const char* name, const size_t* extents,
                                             size_t alignment) {
  StaticArrays& arrays = arrays_of_module[module];
  const size_t bytes = extents[0];
  const size_t offset = (packed_bytes(arrays) + alignment - 1) / alignment * alignment;
  if (running != nullptr) enforce_limits(arrays.size() + 1, offset + bytes);
  // The array is as well aligned as it would be if packed, and no better.
  char* begin = slots[(arrays.size() + 1) % kSlots] + kSlotBytes / 2 + offset % kSlotAlignment;
  arrays.push_back({name, begin, bytes, offset, int(arrays.size() + 1), extents});
  memset(begin, kPoison, bytes);
  return begin;
}

// For Python, after a launch.
EMULATOR_EXPORT const SharedArray* emulator_shared_array(int slot) { return shared_array_in(slot); }

EMULATOR_EXPORT bool emulator_is_shared(const void* pointer) {
  return shared_array_near(static_cast<const char*>(pointer)) != nullptr;
}

EMULATOR_EXPORT size_t emulator_shared_address(const void* pointer) {
  REMEMBER_CALLER();
  if (!emulator_is_shared(pointer)) {
    fail_here("bad shared address", text("converts a pointer that is not into shared memory"));
  }
  return static_cast<const char*>(pointer) - slots[0];
}

EMULATOR_EXPORT void* emulator_shared_pointer(size_t address) {
  REMEMBER_CALLER();
  if (address >= sizeof slots) {
    fail_here("bad shared address", text("uses %#zx, which is not from __cvta_generic_to_shared", address));
  }
  return slots[0] + address;
}

EMULATOR_EXPORT void* emulator_dynamic_shared() { return dynamic_array.begin; }

}  // namespace emulator
