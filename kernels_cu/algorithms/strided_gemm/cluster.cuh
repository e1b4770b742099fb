// A *cluster* is a few neighbouring blocks that Hopper runs at the same time, and that can read each other's
// shared memory. A cluster of one block needs none of its instructions, so it runs anywhere.
#pragma once

// A barrier for all threads of the cluster. Their stores to shared memory are visible after it.
template <int kBlocks>
__device__ __forceinline__ void sync_cluster() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (kBlocks > 1) {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    return;
  }
#endif
  __syncthreads();
}

// No block may leave while another reads its shared memory. sync_cluster would also wait for the block's
// stores to global memory.
template <int kBlocks>
__device__ __forceinline__ void leave_cluster() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (kBlocks > 1)
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

// The same place in the shared memory of the cluster's block number `block`.
template <int kBlocks, typename T>
__device__ __forceinline__ T* in_block(T* address, int block) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (kBlocks > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(block));
#endif
  return address;
}
