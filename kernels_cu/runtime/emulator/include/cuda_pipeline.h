// Stands in for CUDA's header of this name: asynchronous copies, in groups that are waited for in order.
#pragma once

#include "cuda_runtime.h"

inline void __pipeline_memcpy_async(void* destination, const void* source, size_t bytes, size_t zeros = 0) {
  emulator_copy_async(destination, source, bytes, bytes - zeros);
}
inline void __pipeline_commit() { emulator_commit_copies(); }
inline void __pipeline_wait_prior(size_t pending_groups) { emulator_wait_for_copies(pending_groups); }
