// The quick end of a tile on Hopper, for a 16-bit result with at most a bias and ReLU, or a factor.
//
// The tensor cores stand still while a tile is stored. So the sums are finished and rounded in their
// registers, and cross shared memory as 16 bits, in a quarter of the instructions that gemm_store.cuh takes.
#pragma once

#include "gemm_store.cuh"
#include "mma.cuh"
#include "reduce.cuh"

// A warp's sums leave in pieces of 16 rows by 64 columns.
constexpr int kPieceRows = 16, kPieceColumns = 64, kPieceBytes = kPieceRows * kPieceColumns * sizeof(float);

// The reverse of mma.cuh's load_blocks<4>.
__device__ __forceinline__ void store_blocks(void* row, const unsigned (&blocks)[4]) {
  const unsigned address = __cvta_generic_to_shared(row);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(blocks[0]), "r"(blocks[1]), "r"(blocks[2]), "r"(blocks[3])
               : "memory");
}

// `sums[down]` is 16 rows, and `row_of(down, i)` is the result's row for one of them, or -1. The first half
// of the warp's `piece` of shared memory takes rounded sums, and the second the tile's bias.
template <typename T, int kDown, int kCount, typename ColumnsOf, typename RowOf>
__device__ __forceinline__ void store_rounded(float (&sums)[kDown][kCount], float* piece,
                                              ColumnsOf columns_of, RowOf row_of) {
  const unsigned lane = threadIdx.x % kWarpSize;
  const auto tile = columns_of(0);
  if (tile.epilogue.bias) {
    float* const bias = piece + kPieceRows * kPieceColumns / 2;
#pragma unroll
    for (int column = 0; column < 2 * kCount; column += kWarpSize)
      bias[column + lane] =
          tile.epilogue.start(tile.first_column + min(static_cast<int>(column + lane), tile.columns - 1));
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kCount / 4; ++j) {
      const float2 pair = *reinterpret_cast<const float2*>(bias + 8 * j + lane % 4 * 2);
      for_each_below<4 * kDown>([&](int k) { sums[k / 4][4 * j + k % 4] += k % 2 ? pair.y : pair.x; });
    }
  }
  if (tile.epilogue.is_activated())
    for_each_below<kDown>([&](int down) { tile.epilogue.template activate<kCount>(sums[down], -1); });

  const auto at = [&](unsigned row, unsigned chunk) {
    return reinterpret_cast<uint4*>(piece) + 8 * row + (chunk ^ row % 8);
  };
#pragma unroll
  for (int down = 0; down < kDown; ++down) {
    T* rows[4];
    bool exists[4];
    for_each_below<4>([&](int k) {
      const Int64 row = row_of(down, 4 * k + lane / 8);
      rows[k] = opaque(tile.result + row * tile.row_stride), exists[k] = row >= 0;
    });
#pragma unroll
    for (int across = 0; across < 2 * kCount / kPieceColumns; ++across) {
#pragma unroll
      for (int square = 0; square < kPieceColumns / 16; ++square) {
        const float* values = sums[down] + across * kPieceColumns / 2 + 8 * square;
        unsigned blocks[4];
        for_each_below<4>(
            [&](int k) { blocks[k] = pack(convert<T>(values[2 * k]), convert<T>(values[2 * k + 1])); });
        store_blocks(at(lane % 16, 2 * square + lane / 16), blocks);
      }
      __syncwarp();  // The piece is whole.
      const auto to = columns_of(across).from_column(lane % 8 * 8);
      uint4 chunks[4];
      for_each_below<4>([&](int k) { chunks[k] = *at(4 * k + lane / 8, lane % 8); });
      __syncwarp();  // Every lane has read it.
      for_each_below<4>([&](int k) {
        if (exists[k] && to.columns > 0) *reinterpret_cast<uint4*>(rows[k] + to.first_column) = chunks[k];
      });
    }
  }
}
