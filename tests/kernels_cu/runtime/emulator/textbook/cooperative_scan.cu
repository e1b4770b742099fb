// Prefix sums of each warp's values, which the block first copies to shared memory. Then the odd values are
// numbered within their warp, by the threads that hold them.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
using namespace cooperative_groups;

__global__ void cooperative_scan(const int* in, int4* out) {
  __shared__ __align__(16) int staged[64];
  auto block = this_thread_block();
  auto warp = tiled_partition<32>(block);
  memcpy_async(block, staged, in + 64 * block.group_index().x, sizeof staged);
  wait(block);
  const int value = staged[block.thread_rank()];
  int4 result = {inclusive_scan(warp, value), exclusive_scan(warp, value), 0, 0};
  auto alike = binary_partition(warp, value % 2 != 0);
  result.z = alike.thread_rank();
  result.w = reduce(alike, value, plus<int>());
  out[this_grid().thread_rank()] = result;
}
