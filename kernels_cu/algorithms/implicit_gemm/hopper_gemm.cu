// The implicit GEMM on Hopper. It has the products, phases, splits and epilogue of implicit_gemm.cu, and
// moves the two jobs that took its threads' time into hardware:
//
//     the gather    the TMA's im2col mode copies a tile of pixels at one tap, padding included
//     the product   wgmma reads both operands from shared memory, with no fragments in registers
//
// A block stays for many tiles, and its warps specialise. One thread, the *producer*, asks for stage after
// stage. Each warpgroup of *consumers* multiplies its rows of each stage, and stores them at the end of a
// tile, by when the producer is already fetching the next. They meet only at two barriers for each stage:
//
//     producer:    wait(empty)   announce(full)   copy ...........arrives at full
//     consumers:                                                  wait(full)   wgmma   arrive(empty)
#include "gemm_problem.cuh"
#include "gemm_store.cuh"
#include "hopper_store.cuh"
#include "reduce.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

constexpr int kLineBytes = 128, kLineChunks = 8, kSliceBytes = 32;
template <typename T>
constexpr int kInLine = kLineBytes / sizeof(T);
constexpr int kPanelBytes = 64 * kLineBytes;  // 64 rows or columns of a stage, whether deep or wide

template <int kRows_, int kColumns_, int kConsumers_, int kStages_, int kBlocks_>
struct HopperTile {
  static constexpr int kRows = kRows_, kColumns = kColumns_, kConsumers = kConsumers_, kStages = kStages_;
  static constexpr int kBlocks = kBlocks_, kThreads = (kConsumers + 1) * kWarpgroupThreads;
  static constexpr int kDown = kRows / kConsumers / kWarpgroupRows;  // products for each consumer
  static constexpr int kABytes = kRows * kLineBytes, kStageBytes = (kRows + kColumns) * kLineBytes;
  static constexpr int kPieces = kStages * kStageBytes, kBarriers = kPieces + 4 * kConsumers * kPieceBytes;

  // All threads start with an equal share of the registers. The producer's warpgroup gives most of its back.
  static constexpr int kShare = 65536 / (kThreads * kBlocks) / 8 * 8, kProducerRegisters = 56;
  static constexpr int kConsumerRegisters = (kShare + (kShare - kProducerRegisters) / kConsumers) / 8 * 8;
  static_assert(kRows % (kConsumers * kWarpgroupRows) == 0 && kColumns % kPieceColumns == 0);
  static_assert(kConsumerRegisters <= 256 && kDown * kColumns / 2 + 64 <= kConsumerRegisters);
};

// The stages, then a piece for each consumer warp, then the barriers. The swizzle repeats every 1,024 bytes.
__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

// One thread's place in the ring of stages. The producer and the consumers go round it in the same order.
template <typename Tile>
struct Ring {
  int stage = 0;
  unsigned parity = 0;

  __device__ __forceinline__ unsigned a() const {
    return shared_address(shared_memory()) + stage * Tile::kStageBytes;
  }
  __device__ __forceinline__ unsigned b() const { return a() + Tile::kABytes; }
  __device__ __forceinline__ Barrier full() const {
    return {shared_address(shared_memory()) + Tile::kBarriers + 16 * stage};
  }
  __device__ __forceinline__ Barrier empty() const { return {full().address + 8}; }

  __device__ __forceinline__ void advance() {
    if (++stage == Tile::kStages) stage = 0, parity ^= 1;
  }

  // The producer's start on a stage: it waits until the last round's consumers have finished with it.
  __device__ __forceinline__ void claim(int bytes = Tile::kStageBytes) const {
    empty().wait(parity ^ 1);
    full().arrive_and_announce(bytes);
  }
};

// Where the pixels of the source's tensor map begin. Taps are counted from there, so none is negative.
struct PixelWalk {
  int start[kSpatialAxes];
  int rank, tiles;

  __device__ __forceinline__ Corner corner(unsigned pixel, const GemmProblem& g) const {
    Corner corner = {rank};
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      corner.at[axis] = start[axis] + peel(pixel, g.axes[axis].pixels) * g.axes[axis].pixel_step;
    }
    corner.image = pixel;
    return corner;
  }

  // Fills in how far tap number `number` of a phase moves a pixel, and returns its number in the whole
  // filter.
  template <typename Assignment>
  __device__ __forceinline__ int tap(unsigned number, const Assignment& job, const GemmProblem& g,
                                     unsigned short (&moves)[kSpatialAxes]) const {
    int in_filter = 0, stride = 1;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const GemmAxis& a = g.axes[axis];
      const Phase& phase = job.phases[axis];
      const int tap = peel(number, phase.taps);
      moves[axis] = phase.origin + tap * a.tap_step - start[axis];
      in_filter += (phase.first_tap + tap * a.tap_skip) * stride;
      stride *= a.filter_taps;
    }
    return in_filter;
  }
};

// The shuffle tells the compiler that a warp's lanes agree, so what follows needs no register of each lane's.
__device__ __forceinline__ int uniform_warp() { return __shfl_sync(kFullWarp, threadIdx.x / kWarpSize, 0); }

// A warpgroup's rows of a tile.
template <typename T, typename Tile, bool kWideA, bool kWideB>
struct Consumer {
  // A tile's first product ignores these zeros. Without them, CUDA 12.4 to 12.8 run one wgmma at a time.
  float sums[Tile::kDown][Tile::kColumns / 2] = {};
  Ring<Tile> ring;
  const int warp = uniform_warp(), lane = threadIdx.x % kWarpSize;

  __device__ __forceinline__ int panel(int i) const { return warp / 4 * Tile::kDown + i; }

  // One step's products run while the next one's are started, so a stage is handed back a step late.
  __device__ __forceinline__ void multiply(int steps) {
    constexpr int kWideSlice = kSliceBytes / sizeof(T) * kLineBytes;
    Barrier finished;
    int step = 0;
#pragma unroll 1
    do {
      ring.full().wait(ring.parity);
      const unsigned long long a = describe_operand(ring.a() + panel(0) * kPanelBytes, kPanelBytes);
      const unsigned long long b = describe_operand(ring.b(), kPanelBytes);
      begin_products();
#pragma unroll
      for (int slice = 0; slice < kLineBytes / kSliceBytes; ++slice) {
#pragma unroll
        for (int i = 0; i < Tile::kDown; ++i) {
          warpgroup_mma<T, kWideA, kWideB>(
              sums[i], a + (i * kPanelBytes + slice * (kWideA ? kWideSlice : kSliceBytes)) / 16,
              b + slice * (kWideB ? kWideSlice : kSliceBytes) / 16, step + slice > 0);
        }
      }
      commit_products();
      wait_for_products<1>();
      if (step > 0 && lane == 0) finished.arrive();
      finished = ring.empty();
      ring.advance();
    } while (++step < steps);
    wait_for_products<0>();
    if (lane == 0) finished.arrive();
#pragma unroll
    for (auto& row : sums) pin(row);
  }

  // Each warp has its own piece of shared memory, so the epilogue needs no barrier across the block.
  // `columns_of(i)` is the Destination of the pieces that are i across.
  // kStages says whether the producer brings an aligned residual.
  template <bool kStages = true, typename ColumnsOf, typename RowOf>
  __device__ __forceinline__ void store(ColumnsOf columns_of, RowOf row_of) {
    float* const piece = reinterpret_cast<float*>(shared_memory() + Tile::kPieces + warp * kPieceBytes);
    if constexpr (kIsHalf<T> && kSame<decltype(columns_of(0).result), T*> &&
                  (kCompiledActivation == kNoActivation || kCompiledActivation == kScaled)) {
      if (const auto to = columns_of(0); to.is_aligned && !to.epilogue.residual && !to.saw_non_finite) {
        const auto own_row = [&](int down, int row) {
          return row_of(panel(down) * kWarpgroupRows + warp % 4 * kPieceRows + row);
        };
        return store_rounded<T>(sums, piece, columns_of, own_row);
      }
    }
    const auto at = [&](int row, int column) { return piece + row * kPieceColumns + (column ^ row % 8 * 8); };
#pragma unroll 1
    for (int across = 0; across < Tile::kColumns / kPieceColumns; ++across) {
      const auto to = columns_of(across);
      // The residual of these columns is in the next stage, or for float32 the next two.
      const Ring<Tile> first = ring;
      Ring<Tile> last = ring;
      if (kStages && to.has_aligned_residual()) {
        if (sizeof(T) == 4) last.advance();
        first.full().wait(first.parity);
        if (sizeof(T) == 4) last.full().wait(last.parity);
      }
#pragma unroll 1
      for (int down = 0; down < Tile::kDown; ++down) {
        unload(across, down, at);
        const int top = panel(down) * kWarpgroupRows + warp % 4 * kPieceRows;
        const auto staged = [&](int row, int column) {
          const int stage = column < kInLine<T> ? first.stage : last.stage,
                    byte = column % kInLine<T> * sizeof(T);
          return shared_memory() + stage * Tile::kStageBytes + (top + row) * kLineBytes +
                 (byte ^ row % 8 * 16);
        };
        const auto own_row = [&](int row) { return row_of(top + row); };
        if constexpr (kStages) {
          store_sums<kPieceRows, kPieceColumns, kWarpSize>(lane, to, at, own_row, staged);
        } else {
          store_sums<kPieceRows, kPieceColumns, kWarpSize>(lane, to, at, own_row);
        }
        __syncwarp();  // Every lane has read the piece.
      }
      if (kStages && to.has_aligned_residual()) {
        fence_async_path();
        __syncwarp();  // Every lane has read the residual, so the TMA may overwrite it.
        if (lane == 0) first.empty().arrive();
        if (lane == 0 && sizeof(T) == 4) last.empty().arrive();
        ring = last;
        ring.advance();
      }
    }
  }

  // Registers cannot be indexed by a variable, so this part of the epilogue is written out for each piece.
  template <typename At>
  __device__ __forceinline__ void unload(int across, int down, At at) const {
#pragma unroll
    for (int known = 0; known < Tile::kDown * Tile::kColumns / kPieceColumns; ++known) {
      if (known != across * Tile::kDown + down) continue;
#pragma unroll
      for (int pair = 0; pair < kPieceColumns / 4; ++pair) {
        const float* values = sums[known % Tile::kDown] + known / Tile::kDown * kPieceColumns / 2 + 2 * pair;
        *reinterpret_cast<float2*>(at(lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2)) =
            make_float2(values[0], values[1]);
      }
    }
    __syncwarp();
  }
};

// Starts the barriers, and gives each warp its role.
template <typename Tile, typename Produce, typename Consume>
__device__ __forceinline__ void specialise(const TensorMap& first, const TensorMap& second, Produce produce,
                                           Consume consume) {
  if (threadIdx.x == 0) {
    prefetch_map(first);
    prefetch_map(second);
    for (Ring<Tile> ring; ring.parity == 0; ring.advance()) {
      ring.full().start(1);
      ring.empty().start(4 * Tile::kConsumers);
    }
    fence_async_path();  // The TMA must find the barriers started.
  }
  __syncthreads();
  const int warp = uniform_warp();
  if (warp >= 4 * Tile::kConsumers) {
    keep_registers<Tile::kProducerRegisters>();
    if (warp == 4 * Tile::kConsumers && elect_one()) produce();
  } else {
    take_registers<Tile::kConsumerRegisters>();
    consume();
  }
}

// The forward pass and the input gradient. A step is one tap of 128 bytes of channels.
// wgmma cannot read wide TF32, so for that input gradient `w` has been transposed to (group, tap, c, k).
template <typename T, typename Tile, bool kTransposed, typename Out>
__device__ __forceinline__ void gather_and_multiply(const TensorMap& source, const TensorMap& w,
                                                    const TensorMap* residual, Out* result,
                                                    Epilogue<T> epilogue, int* saw_non_finite,
                                                    const GemmProblem& g, const PixelWalk& window) {
  using Job = Assignment<kTransposed>;
  constexpr bool kWideWeights = kTransposed && sizeof(T) == 2;
  const int channels = g.chunks.value * (kInLine<T> / kLineChunks),
            lines = (g.chunks.value + kLineChunks - 1) / kLineChunks;
  const auto destination = [&](const Job& job) {
    const Destination<T, Out> group = {
        result,    epilogue,         saw_non_finite, g.result_channels, job.group * g.columns,
        g.columns, g.is_aligned != 0};
    return group.from_column(job.across * Tile::kColumns);
  };

  const auto request_tile = [&](Ring<Tile>& ring, const Job& job) {
    const Corner corner = window.corner(job.down * Tile::kRows, g);
    const int column = job.across * Tile::kColumns, filter = job.group * g.filters;
    unsigned short moves[kSpatialAxes] = {};
    const auto request_step = [&](int tap, int channel) {
      ring.claim();
      copy_pixels(ring.a(), ring.full(), source, job.group * channels + channel, corner, moves);
      if constexpr (kWideWeights) {
#pragma unroll
        for (int panel = 0; panel < Tile::kColumns / 64; ++panel) {
          copy_box(ring.b() + panel * kPanelBytes, ring.full(), w, column + 64 * panel, tap,
                   filter + channel);
        }
      } else if constexpr (kTransposed) {
        const int all_taps = g.axes[0].filter_taps * g.axes[1].filter_taps * g.axes[2].filter_taps;
        copy_box(ring.b(), ring.full(), w, channel, column, job.group * all_taps + tap);
      } else {
        copy_box(ring.b(), ring.full(), w, channel, tap, filter + column);
      }
      ring.advance();
    };
    // A phase that no tap meets takes one step beyond the last channel, which reads as zeros.
    const int taps = g.chunks.divide(job.terms);
    if (kTransposed && taps == 0) request_step(0, g.groups.value * channels);
    for (int number = 0; number < taps; ++number) {
      const int tap = window.tap(number, job, g, moves);
      for (int channel = 0; channel < channels; channel += kInLine<T>) request_step(tap, channel);
    }
  };
  // The residual follows through the same ring, so that it is on its way long before the epilogue wants it.
  // The rows of a transposed phase lie apart, so there the consumers read it themselves.
  const auto request_residual = [&](Ring<Tile>& ring, const Job& job, int first_column) {
    for (int column = 0; column < Tile::kColumns; column += kInLine<T>, ring.advance()) {
      ring.claim(Tile::kABytes);
      copy_box(ring.a(), ring.full(), *residual, first_column + column, job.down * Tile::kRows, 0);
    }
  };
  const auto produce = [&] {
    Ring<Tile> ring;
    for (int tile = blockIdx.x; tile < window.tiles; tile += gridDim.x) {
      const Job job(g, tile);
      request_tile(ring, job);
      if (const auto to = destination(job); !kTransposed && to.has_aligned_residual())
        request_residual(ring, job, to.first_column);
    }
  };
  const auto consume = [&] {
    Consumer<T, Tile, false, kWideWeights> consumer;
    for (int tile = blockIdx.x; tile < window.tiles; tile += gridDim.x) {
      const Job job(g, tile);
      destination(job).prefetch_bias(consumer.lane, Tile::kColumns);
      consumer.multiply(max(g.chunks.divide(job.terms) * lines, 1u));
      const auto to = destination(job);
      consumer.template store<!kTransposed>(
          [&](int i) { return to.from_column(i * kPieceColumns); },
          [&](int i) { return job.result_pixel(g, job.down * Tile::kRows + i); });
    }
  };
  specialise<Tile>(source, w, produce, consume);
}

template <typename T, typename Out, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocks)
    implicit_gemm_forward(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w,
                          const __grid_constant__ TensorMap residual_map, Out* __restrict__ y,
                          const void* bias, const void* residual, void* slopes, EpilogueFlags flags,
                          int* saw_non_finite, GemmProblem g, PixelWalk window) {
  gather_and_multiply<T, Tile, false>(x, w, &residual_map, y, {bias, residual, slopes, flags}, saw_non_finite,
                                      g, window);
}

// The residual is compiled in, because the widest tile has no registers to spare for reading one.
template <typename T, typename Out, typename Tile, bool kResidual>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocks)
    implicit_gemm_grad_input(const __grid_constant__ TensorMap dy, const __grid_constant__ TensorMap w,
                             Out* __restrict__ dx, const void* bias, const void* residual, void* slopes,
                             EpilogueFlags flags, int* saw_non_finite, GemmProblem g, PixelWalk window) {
  gather_and_multiply<T, Tile, true>(
      dy, w, nullptr, dx, {bias, kResidual ? residual : nullptr, slopes, flags}, saw_non_finite, g, window);
}

// A step is 64 pixels. Both operands are wide, and each panel of x is up to 64 channels at one tap.
template <typename T, typename Out, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocks)
    implicit_gemm_grad_weight(const __grid_constant__ TensorMap dy, const __grid_constant__ TensorMap x,
                              Out* __restrict__ dw, GemmProblem g, PixelWalk window) {
  using Job = Assignment<false>;
  constexpr int kPanels = Tile::kColumns / 64;
  const int width = g.chunks.value * (kInLine<T> / kLineChunks), lines = (width + 63) / 64;
  const auto produce = [&] {
    Ring<Tile> ring;
    for (int tile = blockIdx.x; tile < window.tiles; tile += gridDim.x) {
      const Job job(g, tile);
      unsigned short moves[kPanels][kSpatialAxes];
      int channels[kPanels];
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        // A panel beyond the last reads as the last. Its columns are not stored.
        const int number = min(job.across * kPanels + panel, g.chunks.divide(job.terms) * lines - 1);
        channels[panel] = job.group * width + number % lines * 64;
        window.tap(number / lines, job, g, moves[panel]);
      }
      int pixel = job.split * g.steps_per_split * 64;
      for (int left = job.split_steps(g, 64); left > 0; --left, pixel += 64, ring.advance()) {
        const Corner corner = window.corner(pixel, g);
        ring.claim();
#pragma unroll
        for (int row = 0; row < Tile::kRows; row += 64) {
          copy_box(ring.a() + row * kLineBytes, ring.full(), dy, job.down * Tile::kRows + row, job.group,
                   pixel);
        }
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          copy_pixels(ring.b() + panel * kPanelBytes, ring.full(), x, channels[panel], corner, moves[panel]);
        }
      }
    }
  };
  const auto consume = [&] {
    Consumer<T, Tile, true, true> consumer;
    for (int tile = blockIdx.x; tile < window.tiles; tile += gridDim.x) {
      const Job job(g, tile);
      consumer.multiply(job.split_steps(g, 64));
      const auto columns_of = [&](int panel) {
        const int number = job.across * kPanels + panel, channel = number % lines * 64;
        const int column = number / lines * width + channel;
        return Destination<T, Out>{
            dw, {}, nullptr, g.columns, column, min(width - channel, g.columns - column), g.is_aligned != 0};
      };
      consumer.store(columns_of, [&](int i) { return job.result_filter(g, job.down * Tile::kRows + i); });
    }
  };
  specialise<Tile>(dy, x, produce, consume);
}
