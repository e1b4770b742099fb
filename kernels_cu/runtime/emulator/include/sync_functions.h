// Barriers, votes and shuffles: the calls at which one thread stops and the engine runs another.
#pragma once

#include "abi.h"

namespace emulator {

inline Position position;

// A shuffle splits the warp into segments of `width` lanes. This is where the caller's segment starts.
inline int segment_start(int width) {
  if (width < 1 || width > kWarpLanes || (width & (width - 1)) != 0) {
    emulator_trap("a shuffle's width must be a power of two from 1 to 32");
  }
  return position.lane & -width;
}

template <typename T>
T shuffle(const char* name, unsigned mask, T value, int source_lane) {
  static_assert(sizeof(T) <= sizeof(unsigned long long), "a shuffle moves at most 8 bytes");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = emulator_shuffle(name, mask, bits, source_lane);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace emulator

inline void __syncthreads() { emulator_barrier(false); }
inline int __syncthreads_count(int predicate) { return emulator_barrier(predicate); }
inline int __syncthreads_or(int predicate) { return emulator_barrier(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return emulator_barrier(!predicate) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator_syncwarp(mask); }

inline unsigned __activemask() { return emulator_active_mask(); }

// One thread runs at a time, so every store is visible at once. Only the check for races needs to know.
inline void __threadfence() { emulator_fence(true); }
inline void __threadfence_block() { emulator_fence(false); }
inline void __threadfence_system() { emulator_fence(true); }

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator_ballot("__ballot_sync", mask, predicate);
}
inline int __any_sync(unsigned mask, int predicate) {
  return emulator_ballot("__any_sync", mask, predicate) != 0;
}
inline int __all_sync(unsigned mask, int predicate) {
  return emulator_ballot("__all_sync", mask, !predicate) == 0;
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = emulator::kWarpLanes) {
  return emulator::shuffle("__shfl_sync", mask, value, emulator::segment_start(width) + (lane & (width - 1)));
}

// In these three, a lane whose source would lie outside its segment keeps its own value. As in hardware,
// only the low five bits of the distance count.
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = emulator::kWarpLanes) {
  const int lane = emulator::position.lane, source = lane - int(distance % emulator::kWarpLanes);
  const bool inside = source >= emulator::segment_start(width);
  return emulator::shuffle("__shfl_up_sync", mask, value, inside ? source : lane);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = emulator::kWarpLanes) {
  const int lane = emulator::position.lane, source = lane + int(distance % emulator::kWarpLanes);
  const bool inside = source < emulator::segment_start(width) + width;
  return emulator::shuffle("__shfl_down_sync", mask, value, inside ? source : lane);
}

// The exception: this one may read from an earlier segment, though not from a later one.
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int width = emulator::kWarpLanes) {
  const int lane = emulator::position.lane, source = lane ^ (distance & (emulator::kWarpLanes - 1));
  const bool inside = source < emulator::segment_start(width) + width;
  return emulator::shuffle("__shfl_xor_sync", mask, value, inside ? source : lane);
}
