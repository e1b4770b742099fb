// The contract between a compiled kernel and the engine that runs it.
//
// The engine is built once and each kernel separately, so that a kernel compiles fast. Nothing on the
// kernel's side includes a standard header, for the same reason.
#pragma once

typedef __SIZE_TYPE__ size_t;

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 sizes) : x(sizes.x), y(sizes.y), z(sizes.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

#define EMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

namespace emulator {

constexpr int kWarpLanes = 32;
constexpr size_t kMaxStaticSharedBytes = 48 * 1024;

// CUDA's built-in variables. The engine updates them whenever it changes threads.
struct Position {
  uint3 thread_index, block_index;
  dim3 block_size, grid_size;
  int lane;
};

// One compiled kernel.
struct Module {
  Position* position;
  // Runs the current thread to its end. Argument i lies at `values + i * stride`.
  void (*run)(const char* values, size_t stride);
};

// A `__device__` or `__constant__` variable. Mirrored in native.py.
struct Variable {
  const char* name;
  const char* begin;
  size_t bytes;
  size_t bytes_set;  // How much of it has a value, from an initialiser or from `set_constant`.
  int element_code;  // See signature.cuh.
  bool is_constant;
};

// Where other threads may use a plain load beside an atomic, without that being a race.
enum Readable { kNowhere, kInGlobalMemory, kAnywhere };

// Computes every lane's result of a warp-wide operation. `records` has an entry for each lane of the warp,
// which is null if the lane does not take part.
using Combine = void (*)(void* const* records);

}  // namespace emulator

// Waits for the whole block, and returns how many threads passed a true `predicate`.
EMULATOR_EXPORT int emulator_barrier(bool predicate);

// Waits until the live lanes in `mask` have all brought a record, then calls `combine` once for all of them.
// Shuffles and votes are built on this, and any other warp-wide instruction can be.
EMULATOR_EXPORT void emulator_collective(const char* name, unsigned mask, void* record,
                                         emulator::Combine combine);
EMULATOR_EXPORT void emulator_syncwarp(unsigned mask);
EMULATOR_EXPORT unsigned emulator_ballot(const char* name, unsigned mask, bool predicate);
EMULATOR_EXPORT unsigned long long emulator_shuffle(const char* name, unsigned mask, unsigned long long value,
                                                    int source_lane);

// Gives each lane in `mask` the value of every lane that takes part, and returns those lanes.
EMULATOR_EXPORT unsigned emulator_gather(const char* name, unsigned mask, unsigned long long value,
                                         unsigned long long* values);
EMULATOR_EXPORT unsigned emulator_active_mask();
EMULATOR_EXPORT void emulator_fence(bool is_device_wide);

// cp.async, which fills the rest of `bytes` with zeros, and its groups. The data moves at once, but a checked
// launch lets no thread use it before the wait.
EMULATOR_EXPORT void emulator_copy_async(void* destination, const void* source, size_t bytes,
                                         size_t source_bytes);
EMULATOR_EXPORT void emulator_commit_copies();
EMULATOR_EXPORT void emulator_wait_for_copies(size_t pending_groups);

// ldmatrix, given the row that this lane has read, and mma.sync. Each waits for the whole warp.
EMULATOR_EXPORT void emulator_load_blocks(unsigned* blocks, const unsigned* row, int count, bool transposed);
EMULATOR_EXPORT void emulator_mma(float* c, const unsigned* a, const unsigned* b, int element_bytes,
                                  int fraction_bits);

// The two halves of an atomic update. No other thread runs between them.
EMULATOR_EXPORT void emulator_atomic_load(void* value, const void* address, size_t bytes,
                                          emulator::Readable readable);
EMULATOR_EXPORT void emulator_atomic_store(void* address, const void* value, size_t bytes);

// memcpy and memset, for a checked kernel.
EMULATOR_EXPORT void* emulator_memcpy(void* destination, const void* source, size_t bytes);
EMULATOR_EXPORT void* emulator_memset(void* destination, int byte, size_t bytes);

// The address of a `__shared__` variable of `module`, asked for once per declaration. `extents` has the
// bytes of the variable, of one of its rows, and so on down to an element, and then a 0.
EMULATOR_EXPORT void* emulator_static_shared(const emulator::Module* module, const char* name,
                                             const size_t* extents, size_t alignment);
EMULATOR_EXPORT void* emulator_dynamic_shared();

// Between a pointer and the 32-bit address that PTX uses for shared memory.
EMULATOR_EXPORT bool emulator_is_shared(const void* pointer);
EMULATOR_EXPORT size_t emulator_shared_address(const void* pointer);
EMULATOR_EXPORT void* emulator_shared_pointer(size_t address);

EMULATOR_EXPORT void emulator_declare_variable(const emulator::Module* module, emulator::Variable* variable);

// To and from a 16-bit floating-point format. Rounding is to nearest, with ties to even.
EMULATOR_EXPORT unsigned short emulator_round16(double value, int fraction_bits);
EMULATOR_EXPORT float emulator_widen16(unsigned short bits, int fraction_bits);

EMULATOR_EXPORT int emulator_printf(const char* format, ...);
EMULATOR_EXPORT __attribute__((noreturn)) void emulator_trap(const char* reason);
