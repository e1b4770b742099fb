// Two ways for a warp to multiply its part of a tile. Both have the same interface:
//
//     multiply(pipeline)     adds up all of the pipeline's steps, of which there is at least one
//     unload(tile, pitch)    writes the sums to a row-major tile
#pragma once

#include "gemm_tile.cuh"
#include "mma.cuh"

// For 16-bit operands, and for float32 as TF32.
template <typename Tile, typename A, typename B>
struct TensorCores {
  using T = typename A::Element;
  static constexpr int kDown = Tile::kWarpRows / 16, kAcross = Tile::kWarpColumns / 8;
  static constexpr int kSlices = kDepthChunks / 2;  // An MMA is two chunks deep.
  float sums[kDown][kAcross][4] = {};

  struct Fragments {
    unsigned a[kDown][4], b[kAcross][2];
  };

  // Loads 16 rows or columns of one slice, as four blocks. `a` wants them across first, and `b` deep first.
  template <typename Operand, bool kDeepFirst>
  static __device__ __forceinline__ void load_square(unsigned* blocks, unsigned stage, int start, int more,
                                                     int slice) {
    const unsigned lane = threadIdx.x % kWarpSize, first_term = 2 * slice * kInChunk<T>;
    const auto across = [](unsigned block) { return 8 * (kDeepFirst ? block / 2 : block % 2); };
    const auto depth = [](unsigned block) { return (kDeepFirst ? block % 2 : block / 2) * kInChunk<T>; };
    if constexpr (Operand::kDeep) {
      load_blocks<4>(blocks, Operand::element(stage, start + across(lane / 8) + lane % 8, more,
                                              first_term + depth(lane / 8)));
    } else if constexpr (sizeof(T) == 2) {
      load_blocks<4, true>(blocks, Operand::element(stage, depth(lane / 8) + lane % 8, first_term,
                                                    start + more + across(lane / 8)));
    } else {  // ldmatrix cannot transpose 32-bit elements.
#pragma unroll
      for (int block = 0; block < 4; ++block) {
        blocks[block] = __float_as_uint(*Operand::element(stage, lane % 4, first_term + depth(block),
                                                          start + more + across(block) + lane / 4));
      }
    }
  }

  template <typename Pipeline>
  static __device__ __forceinline__ void load(Fragments& fragments, const Pipeline& pipeline, int slice) {
#pragma unroll
    for (int i = 0; i < kDown; ++i)
      load_square<A, false>(fragments.a[i], pipeline.a(), Tile::warp_row(), 16 * i, slice);
#pragma unroll
    for (int j = 0; j < kAcross; j += 2) {
      unsigned blocks[4];
      load_square<B, true>(blocks, pipeline.b(), Tile::warp_column(), 8 * j, slice);
#pragma unroll
      for (int block = 0; block < 4; ++block) fragments.b[j + block / 2][block % 2] = blocks[block];
    }
  }

  __device__ __forceinline__ void multiply_slice(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) mma<T>(sums[i][j], fragments.a[i], fragments.b[j]);
    }
  }

  // Each slice's fragments are loaded while the slice before it is multiplied, even across the barrier.
  template <typename Pipeline>
  __device__ __forceinline__ void multiply(Pipeline& pipeline) {
    Fragments fragments[2];
    load(fragments[0], pipeline, 0);
    int left = pipeline.steps;
#pragma unroll 1
    do {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        if (slice + 1 < kSlices) {
          load(fragments[(slice + 1) % 2], pipeline, slice + 1);
        } else if (--left > 0) {
          pipeline.advance();
          load(fragments[0], pipeline, 0);
        }
        multiply_slice(fragments[slice % 2]);
        if (slice == 0) pipeline.request();
      }
    } while (left > 0);
  }

  __device__ __forceinline__ void unload(float* tile, int pitch) const {
    const int lane = threadIdx.x % kWarpSize;
    float* const mine = tile + (Tile::warp_row() + lane / 4) * pitch + Tile::warp_column() + 2 * (lane % 4);
#pragma unroll
    for (int row = 0; row < 2 * kDown; ++row) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const float* pair = sums[row / 2][j] + 2 * (row % 2);
        *reinterpret_cast<float2*>(mine + 8 * row * pitch + 8 * j) = make_float2(pair[0], pair[1]);
      }
    }
  }
};

// For every type, at full precision. The lanes form a 4 x 8 grid, and each holds a small matrix of sums, so
// that every value that it loads is used many times.
template <typename Tile, typename A, typename B>
struct RegisterTiles {
  using T = typename A::Element;
  using Acc = Accumulator<T>;
  static constexpr int kDown = Tile::kWarpRows / 4, kAcross = Tile::kWarpColumns / 8;
  static constexpr int kTerms = kInChunk<T> < 4 ? kInChunk<T> : 4;  // at a time
  Acc sums[kDown][kAcross] = {};

  // A lane's kCount rows or columns, among those of kLanes lanes. They come in runs that one load can bring.
  template <typename Operand, int kCount, int kLanes>
  struct Side {
    static constexpr int kRun = Operand::kDeep ? 1 : kCount < kTerms ? kCount : kTerms;
    static_assert(kCount % kRun == 0);
    unsigned first;

    __device__ __forceinline__ Side(int start, int lane) : first(start + lane * kRun) {}
    __device__ __forceinline__ unsigned operator[](int i) const {
      return first + i / kRun * kLanes * kRun + i % kRun;
    }

    __device__ __forceinline__ void load(Acc (&values)[kTerms][kCount], unsigned stage, int depth) const {
      constexpr int kDeepRun = Operand::kDeep ? kTerms : 1;
#pragma unroll
      for (int k = 0; k < kTerms; k += kDeepRun) {
#pragma unroll
        for (int i = 0; i < kCount; i += kRun) {
          using Run = Bundle<T, kRun * kDeepRun>;
          const T* start = Operand::kDeep ? Operand::element(stage, first, i * kLanes, depth)
                                          : Operand::element(stage, 0, depth + k, (*this)[i]);
          const Run run = *reinterpret_cast<const Run*>(start);
#pragma unroll
          for (int e = 0; e < kRun * kDeepRun; ++e)
            values[k + e / kRun][i + e % kRun] = convert<Acc>(run.channels[e]);
        }
      }
    }
  };
  const Side<A, kDown, 4> rows{Tile::warp_row(), static_cast<int>(threadIdx.x % kWarpSize / 8)};
  const Side<B, kAcross, 8> columns{Tile::warp_column(), static_cast<int>(threadIdx.x % 8)};

  template <typename Pipeline>
  __device__ __forceinline__ void multiply(Pipeline& pipeline) {
#pragma unroll 1
    for (int left = pipeline.steps;;) {
      pipeline.request();
#pragma unroll 2
      for (int depth = 0; depth < kDepth<T>; depth += kTerms) {
        Acc a[kTerms][kDown], b[kTerms][kAcross];
        rows.load(a, pipeline.a(), depth);
        columns.load(b, pipeline.b(), depth);
#pragma unroll
        for (int k = 0; k < kTerms; ++k) {
#pragma unroll
          for (int i = 0; i < kDown; ++i) {
#pragma unroll
            for (int j = 0; j < kAcross; ++j) sums[i][j] = sums[i][j] + a[k][i] * b[k][j];
          }
        }
      }
      if (--left == 0) return;
      pipeline.advance();
    }
  }

  __device__ __forceinline__ void unload(Acc* tile, int pitch) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) tile[rows[i] * pitch + columns[j]] = sums[i][j];
    }
  }
};
