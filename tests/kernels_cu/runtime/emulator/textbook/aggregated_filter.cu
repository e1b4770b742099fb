// Keeps the positive values, and counts each value's digit. A warp makes one atomic for all its lanes.
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

__device__ int next_place(int* counter) {
  cg::coalesced_group active = cg::coalesced_threads();
  int first = 0;
  if (active.thread_rank() == 0) first = atomicAdd(counter, active.size());
  return active.shfl(first, 0) + active.thread_rank();
}

__global__ void aggregated_filter(const int* in, int* kept, int* count, unsigned* digits, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const int value = in[i];
  if (value > 0) kept[next_place(count)] = value;
  const unsigned peers = __match_any_sync(__activemask(), abs(value) % 10);
  if (threadIdx.x % 32 == __ffs(peers) - 1) atomicAdd(&digits[abs(value) % 10], __popc(peers));
}
