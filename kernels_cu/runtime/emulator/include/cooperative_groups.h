// Stands in for CUDA's header of this name. A group is the grid, the block, or some lanes of one warp.
#pragma once

#include "intrinsics.h"

namespace cooperative_groups {

class thread_group {
 public:
  explicit thread_group(unsigned lanes) : lanes_(lanes) {}

  unsigned num_threads() const { return lanes_ ? __popc(lanes_) : blockDim.x * blockDim.y * blockDim.z; }
  unsigned size() const { return num_threads(); }
  unsigned thread_rank() const {
    if (lanes_) return __popc(lanes_ & ((1u << emulator::position.lane) - 1));
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  }
  void sync() const { lanes_ ? __syncwarp(lanes_) : __syncthreads(); }

  // The lanes of the running thread's tile, if this group is cut into tiles of `size`.
  unsigned lanes_of_tile(unsigned size) const {
    if (size == 0 || size > 32 || (size & (size - 1)) != 0)
      emulator_trap("a tile's size must be a power of two up to 32");
    const unsigned rank = thread_rank(), first = rank / size * size, end = min(first + size, num_threads());
    unsigned lanes = 0;
    for (unsigned member = first; member < end; ++member) lanes |= 1u << lane_of(member);
    return lanes;
  }

 protected:
  int lane_of(unsigned rank) const {
    if (lanes_ == 0) return rank % 32;
    unsigned rest = lanes_;
    for (; rank > 0; --rank) rest &= rest - 1;
    return __ffs(rest) - 1;
  }

  unsigned lanes_;  // 0 stands for the whole block.
};

struct thread_block : thread_group {
  thread_block() : thread_group(0) {}
  static void sync() { __syncthreads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

struct grid_group {
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long block_rank() {
    return (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static unsigned long long num_threads() { return num_blocks() * thread_block().size(); }
  static unsigned long long size() { return num_threads(); }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block().size() + thread_block().thread_rank();
  }
  static void sync() {
    EMULATOR_REFUSE("a barrier for the whole grid. End the kernel there, and launch a second one");
  }
};

// Lanes of one warp. Its shuffles and votes go by rank in the group, and not by lane.
class coalesced_group : public thread_group {
 public:
  coalesced_group(unsigned lanes, unsigned rank, unsigned count)
      : thread_group(lanes), rank_(rank), count_(count) {}

  unsigned meta_group_rank() const { return rank_; }
  unsigned meta_group_size() const { return count_; }
  unsigned lanes() const { return lanes_; }

  template <typename T>
  T shfl(T value, unsigned rank) const {
    const int source = lane_of(rank % size());
    unsigned long long words[(sizeof(T) + 7) / 8] = {};
    __builtin_memcpy(words, &value, sizeof(T));
    for (unsigned long long& word : words) word = emulator_shuffle("__shfl_sync", lanes_, word, source);
    __builtin_memcpy(&value, words, sizeof(T));
    return value;
  }
  template <typename T>
  T shfl_down(T value, unsigned distance) const {
    return from(value, thread_rank() + distance);
  }
  template <typename T>
  T shfl_up(T value, unsigned distance) const {
    return from(value, thread_rank() - distance);
  }
  template <typename T>
  T shfl_xor(T value, unsigned bits) const {
    return from(value, thread_rank() ^ bits);
  }

  int any(int predicate) const { return __any_sync(lanes_, predicate); }
  int all(int predicate) const { return __all_sync(lanes_, predicate); }
  unsigned ballot(int predicate) const { return by_rank(__ballot_sync(lanes_, predicate)); }
  template <typename T>
  unsigned match_any(T value) const {
    return by_rank(__match_any_sync(lanes_, value));
  }
  template <typename T>
  unsigned match_all(T value, int& are_equal) const {
    return by_rank(__match_all_sync(lanes_, value, &are_equal));
  }

 private:
  // A thread whose source would lie outside the group keeps its own value.
  template <typename T>
  T from(T value, unsigned rank) const {
    return shfl(value, rank < size() ? rank : thread_rank());
  }

  unsigned by_rank(unsigned lanes) const {
    unsigned ranks = 0;
    for (unsigned rank = 0; rank < size(); ++rank) ranks |= (lanes >> lane_of(rank) & 1) << rank;
    return ranks;
  }

  unsigned rank_, count_;
};

template <unsigned kSize, typename Parent = void>
struct thread_block_tile : thread_block_tile<kSize> {
  using thread_block_tile<kSize>::thread_block_tile;
};

template <unsigned kSize>
struct thread_block_tile<kSize, void> : coalesced_group {
  static_assert(kSize <= 32, "not emulated: a tile of more than 32 threads. Use the block, or tiles of 32");
  using coalesced_group::coalesced_group;
  static constexpr unsigned num_threads() { return kSize; }
  static constexpr unsigned size() { return kSize; }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline coalesced_group coalesced_threads() { return {__activemask(), 0, 1}; }

template <unsigned kSize, typename Parent>
thread_block_tile<kSize, Parent> tiled_partition(const Parent& parent) {
  return {parent.lanes_of_tile(kSize), parent.thread_rank() / kSize, (parent.size() + kSize - 1) / kSize};
}

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  const unsigned lanes = parent.lanes_of_tile(size);
  return {lanes, parent.thread_rank() / size, (parent.size() + size - 1) / size};
}

inline thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }

template <typename Label>
coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  return {__match_any_sync(parent.lanes(), label), 0, 1};
}

inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  return labeled_partition(parent, side);
}

template <typename Group>
void sync(const Group& group) {
  group.sync();
}

}  // namespace cooperative_groups
