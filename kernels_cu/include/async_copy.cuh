// Copies from global to shared memory that pass through no register, so a thread can have many under way.
//
//     copy_async<16>(...);  copy_async<16>(...);  commit_copies();    // one group
//     wait_for_copies<0>();                                           // this thread's have arrived
//     __syncthreads();                                                // and so have everyone's
//
// Before sm_80 a copy is an ordinary load and store. So it is on the emulator, unless that is checking, when
// it reports any use of the destination before the wait.
#pragma once

#if __CUDA_ARCH__ < 800 || (defined(REFCONV_EMULATOR) && !defined(REFCONV_EMULATOR_CHECK))
#define REFCONV_COPIES_AT_ONCE
#endif

// Copies kBytes, or writes that many zeros if `condition` is false, in which case `source` is not read.
// Both addresses are multiples of kBytes. Only 16 bytes can bypass the L1 cache, and do unless kCached.
template <int kBytes, bool kCached = (kBytes < 16)>
__device__ __forceinline__ void copy_async(void* destination, const void* source, bool condition = true) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16, "cp.async copies 4, 8 or 16 bytes");
#ifdef REFCONV_COPIES_AT_ONCE
  struct alignas(kBytes) Words {
    unsigned words[kBytes / 4];
  } value = {};
  if (condition) value = *static_cast<const Words*>(source);
  *static_cast<Words*>(destination) = value;
#elif defined(REFCONV_EMULATOR)
  emulator_copy_async(destination, source, kBytes, condition ? kBytes : 0);
#else
  const unsigned address = __cvta_generic_to_shared(destination), read = condition ? kBytes : 0;
  if constexpr (!kCached) {
    static_assert(kBytes == 16, "smaller copies go through the L1 cache");
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(read));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(source), "n"(kBytes),
                 "r"(read));
  }
#endif
}

// Makes a group of the copies that this thread has started since its last group.
__device__ __forceinline__ void commit_copies() {
#ifdef REFCONV_EMULATOR_CHECK
  emulator_commit_copies();
#elif !defined(REFCONV_COPIES_AT_ONCE)
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the latest kPending.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
#ifdef REFCONV_EMULATOR_CHECK
  emulator_wait_for_copies(kPending);
#elif !defined(REFCONV_COPIES_AT_ONCE)
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}
