// A block's share of a matrix product, and the ring of shared memory that its operands pass through.
//
// Operands move in *chunks* of 16 bytes. A *stage* holds 8 chunks' depth of both: 64 terms of each sum in 16
// bits, or 32 in float32. An operand is *deep* if its chunks run along the sum, and *wide* if they run across
// it.
//
//                 forward           grad_input        grad_weight
//     a (rows)    x, deep           dy, deep          dy, wide
//     b (columns) w, deep           w, wide           x, wide
#pragma once

#include "async_copy.cuh"
#include "ptx.cuh"
#include "reduce.cuh"

struct alignas(16) Chunk {
  unsigned words[4];
};
constexpr int kDepthChunks = 8;

// The block's dynamic shared memory. Stages are named by their offsets in it.
__device__ __forceinline__ char* ring() {
  extern __shared__ Chunk chunks[];
  return reinterpret_cast<char*>(chunks);
}

template <typename T>
constexpr int kInChunk = sizeof(Chunk) / sizeof(T);
template <typename T>
constexpr int kDepth = kDepthChunks * kInChunk<T>;

template <int kRows_, int kColumns_, int kWarpsDown_, int kWarpsAcross_, int kStages_, int kBlocks_,
          bool kCached_>
struct GemmTile {
  static constexpr int kRows = kRows_, kColumns = kColumns_, kStages = kStages_;
  static constexpr int kWarpsAcross = kWarpsAcross_, kThreads = kWarpsDown_ * kWarpsAcross * kWarpSize;
  static constexpr int kWarpRows = kRows / kWarpsDown_, kWarpColumns = kColumns / kWarpsAcross;
  static constexpr int kBlocks = kBlocks_;   // that should fit a multiprocessor's registers
  static constexpr bool kCached = kCached_;  // whether the gathered operand goes through the L1 cache
  static constexpr int kABytes = kRows * kDepthChunks * sizeof(Chunk),
                       kStageBytes = (kRows + kColumns) * kDepthChunks * sizeof(Chunk);
  static_assert(kWarpRows % 16 == 0 && kWarpColumns % 16 == 0 && kStages >= 2);

  static __device__ __forceinline__ int warp_row() {
    return threadIdx.x / kWarpSize / kWarpsAcross * kWarpRows;
  }
  static __device__ __forceinline__ int warp_column() {
    return threadIdx.x / kWarpSize % kWarpsAcross * kWarpColumns;
  }
};

// One operand in one stage, as *lines* of chunks that are neighbours in global memory. kSize is the tile's
// rows or columns. Long lines are cut into *panels* of 8 chunks, which is the width of the 32 banks.
template <typename T, int kSize, bool kDeep_, bool kTensorCores>
struct Operand {
  using Element = T;
  static constexpr bool kDeep = kDeep_;
  static constexpr int kLines = kDeep ? kSize : kDepth<T>,
                       kChunks = kDeep ? kDepthChunks : kSize / kInChunk<T>;
  static constexpr int kPanelChunks = kChunks < 8 ? kChunks : 8, kPanels = kChunks / kPanelChunks;
  static_assert(8 % kPanelChunks == 0 && kChunks % kPanelChunks == 0);

  // Readers take the same chunk of several lines at once, and those would share their banks. So each of
  // kPeriod lines in turn permutes its chunks differently: a *swizzle*. Wide TF32 is read two chunks of four
  // lines at a time. Without tensor cores, a wide operand is read a line at a time, and needs none.
  static constexpr unsigned kPeriod = kDeep || (kTensorCores && sizeof(T) == 2) ? 8 : kTensorCores ? 4 : 1;

  // A chunk of line `line + more`. Whole periods of a constant `more` cost no instruction.
  static __device__ __forceinline__ char* address(unsigned stage, unsigned line, unsigned more,
                                                  unsigned chunk) {
    line += more % kPeriod;
    const unsigned key = line % kPeriod / (8 / kPanelChunks) * (8 / kPeriod) % kPanelChunks;
    const unsigned index =
        (chunk / kPanelChunks * kLines + line) * kPanelChunks + (chunk % kPanelChunks ^ key);
    char* const first_period = ring() + opaque(stage + index * unsigned{sizeof(Chunk)});
    return first_period + more / kPeriod * kPeriod * kPanelChunks * sizeof(Chunk);
  }

  // Element `along` of that line.
  static __device__ __forceinline__ const T* element(unsigned stage, unsigned line, unsigned more,
                                                     unsigned along) {
    return reinterpret_cast<const T*>(address(stage, line, more, along / kInChunk<T>)) + along % kInChunk<T>;
  }
};

// The chunks of an operand that this thread copies: one in each panel of each of its lines.
// Its lines are neighbours if kTogether, and otherwise take turns with other threads'.
template <typename Operand, int kThreads, bool kTogether = false>
struct Share {
  static constexpr int kLanes = Operand::kPanelChunks, kTeams = kThreads / kLanes, kPanels = Operand::kPanels;
  static constexpr int kLines = (Operand::kLines + kTeams - 1) / kTeams;
  static_assert(Operand::kLines % kTeams == 0 || kLines == 1);

  static __device__ __forceinline__ unsigned lane() { return threadIdx.x % kLanes; }
  static __device__ __forceinline__ unsigned chunk(int panel) { return panel * kLanes + lane(); }
  static __device__ __forceinline__ unsigned line(int i) {
    return kTogether ? threadIdx.x / kLanes * kLines + i : threadIdx.x / kLanes + i * kTeams;
  }

  // Copies `array[offset]` to this thread's line i in a panel, or zeros if `exists` is false.
  template <bool kCached = false>
  static __device__ __forceinline__ void copy(unsigned stage, int i, int panel, const Chunk* array,
                                              unsigned offset, bool exists) {
    if (Operand::kLines < kTeams && line(i) >= Operand::kLines) return;
    char* const first_panel = Operand::address(stage, line(0), kTogether ? i : i * kTeams, lane());
    copy_async<16, kCached>(first_panel + panel * Operand::kLines * kLanes * sizeof(Chunk), array + offset,
                            exists);
  }
};

// Keeps kStages - 1 stages on their way from global memory while one is multiplied.
// `fill(a, b, step)` starts the copies of one stage.
template <typename Tile, typename Fill>
struct Pipeline {
  int steps;
  Fill fill;
  int filled = 0, writing = 0, reading = 0;

  __device__ __forceinline__ Pipeline(int steps, Fill fill) : steps(steps), fill(fill) {
#pragma unroll 1
    for (int stage = 0; stage < Tile::kStages - 1; ++stage) request();
    arrive();
  }

  __device__ __forceinline__ unsigned a() const { return reading; }
  __device__ __forceinline__ unsigned b() const { return a() + Tile::kABytes; }

  // Starts to fill the stage that was read before the last advance(). Call it once for each step.
  __device__ __forceinline__ void request() {
    if (filled < steps) fill(writing, writing + Tile::kABytes, filled);
    commit_copies();  // An empty group keeps the count right.
    ++filled;
    writing = following(writing);
  }

  // Moves on to the next stage, once this thread has read all that it needs of the current one.
  __device__ __forceinline__ void advance() {
    arrive();
    reading = following(reading);
  }

 private:
  static __device__ __forceinline__ int following(int stage) {
    return stage == (Tile::kStages - 1) * Tile::kStageBytes ? 0 : stage + Tile::kStageBytes;
  }

  __device__ __forceinline__ void arrive() {
    wait_for_copies<Tile::kStages - 2>();
    __syncthreads();  // Everyone's copies of the next stage are there, and nobody reads the last one.
  }
};
