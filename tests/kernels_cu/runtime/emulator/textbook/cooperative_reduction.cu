// One sum three ways: a tree over any group, a tile's shuffles, and the library's reduce.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <stdint.h>
namespace cg = cooperative_groups;

__device__ int tree_sum(cg::thread_group g, int* temp, int value) {
  const int lane = g.thread_rank();
  for (int i = g.size() / 2; i > 0; i /= 2) {
    temp[lane] = value;
    g.sync();
    if (lane < i) value += temp[lane + i];
    g.sync();
  }
  return value;
}

template <unsigned kSize>
__device__ int shuffle_sum(cg::thread_block_tile<kSize> g, int value) {
  for (int i = g.size() / 2; i > 0; i /= 2) value += g.shfl_down(value, i);
  return value;
}

__global__ void cooperative_reduction(const int* in, int* totals, uint64_t n) {
  extern __shared__ int temp[];
  cg::thread_block block = cg::this_thread_block();
  cg::grid_group grid = cg::this_grid();
  int sum = 0;
  for (uint64_t i = grid.thread_rank(); i < n; i += grid.size()) sum += in[i];

  const int of_block = tree_sum(block, temp, sum);
  if (block.thread_rank() == 0) atomicAdd(&totals[0], of_block);

  cg::thread_group eight = cg::tiled_partition(block, 8);
  const int of_eight = tree_sum(eight, temp + block.thread_rank() / 8 * 8, sum);
  if (eight.thread_rank() == 0) atomicAdd(&totals[1], of_eight);

  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  auto four = cg::tiled_partition<4>(warp);
  const int of_four = shuffle_sum<4>(four, sum);
  if (four.thread_rank() == 0) atomicAdd(&totals[2], of_four);

  const int of_warp = cg::reduce(warp, sum, cg::plus<int>()),
            most = cg::reduce(warp, sum, cg::greater<int>());
  if (warp.thread_rank() == 31) atomicAdd(&totals[3], of_warp), atomicMax(&totals[4], most);
  cg::sync(block);
  atomicAdd(&totals[5], 100 * warp.meta_group_rank() + four.meta_group_rank() + four.meta_group_size());
}
