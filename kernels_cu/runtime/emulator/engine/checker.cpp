// An access is legal if it lies wholly inside one of these:
//
//   - the thread's own stack, which holds its local variables (hooks.cpp lets these through)
//   - a shared array, in which case shared_races.cpp examines it too
//   - an array argument, which for a store must not be const, and which global_races.cpp examines
//   - the kernel's own library: its constants, its `__device__` variables and the likes of `threadIdx`
//   - the values of the kernel's parameters
#include "checker.h"

#include <cstdlib>

#include "global_races.h"
#include "launch.h"
#include "shared_memory.h"
#include "shared_races.h"
#include "traffic.h"
#include "variables.h"

namespace emulator {
namespace {

bool lies_within(const Access& access, const char* begin, const char* end) {
  return access.address >= begin && access.address <= end && access.bytes <= size_t(end - access.address);
}

// Asking the loader is slow, so remember how far the library is known to reach.
struct {
  const Module* module;
  const char *begin, *end;
} known_library;

bool is_known_to_be_in_library(const Access& access) {
  return known_library.module == launch.module && lies_within(access, known_library.begin, known_library.end);
}

bool is_in_library(const Access& access) {
  const char *begin = library_holding(launch.module), *end = access.address + access.bytes;
  if (library_holding(access.address) != begin || library_holding(end - 1) != begin) return false;
  known_library = {launch.module, begin, end};
  return true;
}

size_t distance(const char* address, const char* begin, const char* end) {
  if (address >= begin && address < end) return 0;
  return 1 + labs(long(uintptr_t(address) - uintptr_t(address < begin ? begin : end)));
}

// The argument that an address was most likely computed from. Null if that is a null pointer.
const Buffer* buffer_near(const char* address) {
  const Buffer* nearest = nullptr;
  size_t least = distance(address, nullptr, nullptr);
  for (const Buffer* buffer = launch.buffers; buffer != launch.buffers + launch.buffer_count; ++buffer) {
    const size_t gap = distance(address, buffer->begin, buffer->end);
    if (gap < least) nearest = buffer, least = gap;
  }
  return nearest;
}

Text describe_address(const char* address) {
  if (running->fiber->holds(address, 1)) return text("a local variable");
  if (const SharedArray* array = shared_array_near(address)) {
    const Text name = array->name ? text("shared array `%s`", array->name) : text("dynamic shared memory");
    return text("byte %td of %s (which has %zu bytes)", address - array->begin, name.chars, array->bytes);
  }
  if (const Variable* variable = variable_at(address)) {
    return text("byte %td of %s variable `%s` (which has %zu bytes)", address - variable->begin,
                variable->is_constant ? "__constant__" : "__device__", variable->name, variable->bytes);
  }
  if (is_in_library({address, 1, Kind::kRead})) return text("a __device__ or __constant__ variable");
  const Buffer* buffer = buffer_near(address);
  if (buffer == nullptr) return text("byte %td from a null pointer", ptrdiff_t(address));
  const ptrdiff_t byte = address - buffer->origin, item = buffer->item_bytes;
  const ptrdiff_t element = (byte < 0 ? byte - item + 1 : byte) / item;
  if (buffer->begin == buffer->end) {
    return text("element %td of argument %d (which is empty)", element, buffer->argument);
  }
  return text("byte %td, in element %td, of argument %d (which spans elements %td to %td)", byte, element,
              buffer->argument, (buffer->begin - buffer->origin) / item,
              (buffer->end - buffer->origin) / item - 1);
}

// Apart from the checks, which would otherwise each make room for a message.
[[noreturn]] __attribute__((noinline, cold)) void refuse(const char* kind, const Access& access) {
  fail_here(kind, describe(access));
}

// An array may be passed twice, as input and as output, so one const argument does not settle the matter.
const Buffer* argument_allowing(const Access& access) {
  bool is_const = false;
  for (const Buffer* buffer = launch.buffers; buffer != launch.buffers + launch.buffer_count; ++buffer) {
    if (!lies_within(access, buffer->begin, buffer->end)) continue;
    if (buffer->writable || access.kind == Kind::kRead) return buffer;
    is_const = true;
  }
  if (is_const) refuse("write to a const argument", access);
  return nullptr;
}

}  // namespace

void check_access(const Access& access) {
  if (access.bytes == 0) return;
  if (const Variable* variable = variable_at(access.address)) return check_variable_access(access, *variable);
  if (is_known_to_be_in_library(access)) return;
  if (const SharedArray* array = shared_array_near(access.address)) {
    if (!lies_within(access, array->begin, array->begin + array->bytes)) {
      refuse("out-of-bounds access", access);
    }
    if (launch.tally != nullptr) count_shared_access(access, *array);
    return check_shared_access(access, array->offset + (access.address - array->begin));
  }
  if (const Buffer* buffer = argument_allowing(access)) {
    if (launch.tally != nullptr) count_global_access(access, *buffer);
    if (buffer->may_change) check_global_access(access);
    return;
  }
  if (lies_within(access, launch.values, launch.values + launch.value_count * launch.value_stride)) return;
  if (!is_in_library(access)) refuse("out-of-bounds access", access);
}

void fail_misaligned(const char* address, size_t alignment) {
  fail_here("misaligned access",
            text("needs an address that is a multiple of %zu, but is %zu past one at %s", alignment,
                 uintptr_t(address) % alignment, describe_address(address).chars));
}

Text describe(const Access& access) {
  static const char* const kVerbs[] = {"reads", "writes", "atomically updates"};
  return text("%s %zu byte%s at %s", kVerbs[int(access.kind)], access.bytes, access.bytes == 1 ? "" : "s",
              describe_address(access.address).chars);
}

}  // namespace emulator
