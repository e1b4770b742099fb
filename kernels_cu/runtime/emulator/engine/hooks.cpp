// How the engine gets to see a kernel's memory accesses.
//
// A checked kernel is compiled with -fsanitize=thread, which puts a call before every load and store, and
// with the sanitizers for alignment, array bounds and division, which call out when their tests fail. The
// sanitizers' own libraries are not linked. The functions here take their place.
#include <cstring>

#include "checker.h"
#include "indices.h"
#include "launch.h"
#include "progress.h"
#include "scheduler.h"
#include "shared_memory.h"
#include "shared_races.h"

namespace emulator {
namespace {

// No thread runs while a library loads, or while a collective combines its records.
bool is_checking() { return running != nullptr && launch.check; }

// Inlined, so that the frame that it remembers is the hook's own.
__attribute__((always_inline)) inline void observe(const void* address, size_t bytes, Kind kind,
                                                   size_t alignment = 1, bool is_volatile = false,
                                                   bool may_be_read = false) {
  if (!is_checking()) return;
  const bool is_aligned = uintptr_t(address) % alignment == 0;
  if (is_aligned && running->fiber->holds(address, bytes)) return;  // Most accesses are to local variables.
  REMEMBER_CALLER();
  if (!is_aligned) fail_misaligned(static_cast<const char*>(address), alignment);
  check_access({static_cast<const char*>(address), bytes, kind, is_volatile, may_be_read});
}

// The start of what the compiler says about a failed alignment test.
struct TypeMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  unsigned char log2_alignment;
};

}  // namespace

// The size says nothing about alignment: a struct of two doubles has 16 bytes and needs only 8.
#define SIZED_HOOKS(prefix, bytes)                                                                  \
  EMULATOR_EXPORT void prefix##read##bytes(void* address) { observe(address, bytes, Kind::kRead); } \
  EMULATOR_EXPORT void prefix##write##bytes(void* address) { observe(address, bytes, Kind::kWrite); }

#define VOLATILE_HOOKS(prefix, bytes)                                                                        \
  EMULATOR_EXPORT void prefix##read##bytes(void* address) { observe(address, bytes, Kind::kRead, 1, true); } \
  EMULATOR_EXPORT void prefix##write##bytes(void* address) { observe(address, bytes, Kind::kWrite, 1, true); }

#define HOOKS(bytes)                      \
  SIZED_HOOKS(__tsan_, bytes)             \
  SIZED_HOOKS(__tsan_unaligned_, bytes)   \
  VOLATILE_HOOKS(__tsan_volatile_, bytes) \
  VOLATILE_HOOKS(__tsan_unaligned_volatile_, bytes)

// clang-format off
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

EMULATOR_EXPORT void __tsan_init() {}
// clang-format on
EMULATOR_EXPORT void __tsan_read_range(void* address, size_t bytes) { observe(address, bytes, Kind::kRead); }
EMULATOR_EXPORT void __tsan_write_range(void* address, size_t bytes) {
  observe(address, bytes, Kind::kWrite);
}
EMULATOR_EXPORT void __tsan_vptr_read(void* address) { observe(address, sizeof(void*), Kind::kRead); }
EMULATOR_EXPORT void __tsan_vptr_update(void* address, void*) {
  observe(address, sizeof(void*), Kind::kWrite);
}

EMULATOR_EXPORT void __ubsan_handle_type_mismatch_v1(void* mismatch, void* address) {
  observe(address, 0, Kind::kRead, size_t(1) << static_cast<TypeMismatch*>(mismatch)->log2_alignment);
}

EMULATOR_EXPORT void __ubsan_handle_divrem_overflow(void*, void*, void*) {
  if (!is_checking()) return;
  REMEMBER_CALLER();
  fail_here("division by zero", text("divides an integer by 0"));
}

EMULATOR_EXPORT void __ubsan_handle_out_of_bounds(void* subscript, void* index) {
  if (!is_checking()) return;
  REMEMBER_CALLER();
  report_bad_index(*static_cast<Subscript*>(subscript), uintptr_t(index));
}

// -fsanitize-coverage=trace-pc puts this at the start of every basic block.
EMULATOR_EXPORT void __sanitizer_cov_trace_pc() {
  if (__builtin_expect(launch.tally == nullptr && !interrupted, true) || !is_checking()) return;
  REMEMBER_CALLER();
  if (interrupted) fail_here("interrupted", text("was still running"));
  note_basic_block(static_cast<const Frame*>(running->frame));
  take_turns();
}

// clang_copies.py puts this before each of clang's struct copies.
EMULATOR_EXPORT void emulator_observe_copy(const void* address, size_t bytes, size_t alignment,
                                           int is_write) {
  observe(address, bytes, is_write ? Kind::kWrite : Kind::kRead, alignment);
}

EMULATOR_EXPORT void* emulator_memcpy(void* destination, const void* source, size_t bytes) {
  observe(source, bytes, Kind::kRead);
  observe(destination, bytes, Kind::kWrite);
  return memmove(destination, source, bytes);
}

EMULATOR_EXPORT void* emulator_memset(void* destination, int byte, size_t bytes) {
  observe(destination, bytes, Kind::kWrite);
  return memset(destination, byte, bytes);
}

EMULATOR_EXPORT void emulator_copy_async(void* destination, const void* source, size_t bytes,
                                         size_t source_bytes) {
  REMEMBER_CALLER();
  const Access store = {static_cast<const char*>(destination), bytes, Kind::kWrite};
  if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes > bytes) {
    fail_here("bad copy",
              text("copies %zu of %zu bytes; expected at most all of 4, 8 or 16", source_bytes, bytes));
  }
  if (!shared_array_near(store.address) || shared_array_near(static_cast<const char*>(source))) {
    fail_here("bad copy", text("starts an asynchronous copy that is not from global to shared memory"));
  }
  if (source_bytes != 0) observe(source, source_bytes, Kind::kRead, bytes);
  observe(destination, bytes, Kind::kWrite, bytes);
  if (launch.check) note_copy_under_way(store);
  memset(destination, 0, bytes);
  if (source_bytes != 0) memcpy(destination, source, source_bytes);
}

EMULATOR_EXPORT void emulator_atomic_load(void* value, const void* address, size_t bytes, Readable readable) {
  const bool may_be_read =
      readable == kAnywhere || (readable == kInGlobalMemory && !emulator_is_shared(address));
  observe(address, bytes, Kind::kAtomic, bytes, false, may_be_read);
  memcpy(value, address, bytes);
}

EMULATOR_EXPORT void emulator_atomic_store(void* address, const void* value, size_t bytes) {
  memcpy(address, value, bytes);
}

}  // namespace emulator
