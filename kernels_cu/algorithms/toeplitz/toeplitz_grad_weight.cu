// The weight gradient of toeplitz.cu, from the same tiles and with as many MMAs.
//
// The forward pass multiplies by blocks of the band. This pass finds each block's gradient, as
//
//     (4x4 pixels of x)^T  (2x4 pixels of dy),   summed over lines, units and tiles
//
// A tap lies in eight places of the band, one for each pixel of dy's unit, and its gradient is their sum: a
// diagonal. Each warp keeps the blocks of kSteps steps. If that leaves warps over, they form several *teams*
// that share a tile's jobs. Every sum has a fixed order.
#include "band.cuh"

// The tensor core truncates, so a long chain of same-sign terms drifts. After this many tiles the blocks'
// sums are moved to totals that round to nearest.
constexpr int kTilesInChain = 8;

// Adds one job's products. `x` and `dy` point to its first unit in line 0.
template <typename T, typename Band, int kSteps>
__device__ __forceinline__ void multiply_strip(float (&sums)[kSteps * Band::kDiagonals][4], const Unit* x,
                                               const Unit* dy, const Unit* zeros, int first_line, int lead,
                                               int first_step, int step_stride, const BandTiling& g) {
  const int lane = threadIdx.x % kWarpSize, images = g.source_box.images;
  // The sum runs over lines, so both operands are loaded transposed.
  unsigned gradients[Band::kOutputs][2];
  const Unit* dy_line = g.result_box.line(dy, first_line + lane % kStripLines, zeros);
#pragma unroll
  for (int j = 0; j < Band::kOutputs; ++j) load_blocks<2, true>(gradients[j], dy_line + j);
  const int my_line = lane % 8 + lane / 16 * 8 + lane / 8 % 2 * images;
#pragma unroll
  for (int k = 0; k < kSteps; ++k) {
    const int step = first_step + k * step_stride, first = first_line + lead + 2 * step * images;
    if (step >= g.filter.steps || g.is_padding(first)) continue;
    const Unit* x_line = g.source_box.line(x, first + my_line, zeros);
#pragma unroll
    for (int i = 0; i < Band::kInputs; ++i) {
      unsigned pixels[4];
      load_blocks<4, true>(pixels, x_line + i);
#pragma unroll
      for (int d = 0; d < Band::kDiagonals; ++d) {
        if (const int j = Band::output(i, d); j >= 0) {
          mma<Part<T>>(sums[k * Band::kDiagonals + d], pixels, gradients[j]);
        }
      }
    }
  }
}

// One team's totals: for each row of dy's unit, the sums over its 4 columns, by row and column of the band.
template <typename Band>
struct Totals {
  static constexpr int kColumns = kUnitColumns * Band::kDiagonals;
  float* values;
  int rows;

  __device__ __forceinline__ int size() const { return 2 * rows * kColumns; }
  __device__ __forceinline__ float& at(int team, int dy_row, int row, int column) const {
    return values[team * size() + (dy_row * rows + row) * kColumns + column];
  }

  // Adds the diagonals of one step's blocks. Lane bits, from the top: x's row in its unit, x's column (2),
  // dy's row, and the upper bit of dy's column.
  __device__ __forceinline__ void add(const float (*blocks)[4], int team, int step) const {
    const int lane = threadIdx.x % kWarpSize, x_column = lane / 4 % 4, x_unit = lane % 2;
#pragma unroll
    for (int d = 0; d < Band::kDiagonals; ++d) {
      float sums[2] = {};  // for x's upper and lower unit
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // Column c of the band needs x's column c + dy_column. Past 3, that lies in the next diagonal.
        const int dy_column = 2 * (lane % 2) + i % 2;
        const float next = d + 1 < Band::kDiagonals ? blocks[d + 1][i] : 0;
        const int holder = lane + 4 * ((x_column + dy_column) % 4 - x_column);
        sums[i / 2] += __shfl_sync(kFullWarp, x_column < dy_column ? next : blocks[d][i], holder);
      }
      // Two neighbouring lanes have half of both sums, and finish one each.
      const float other = from_lane_xor(x_unit ? sums[0] : sums[1], 1);
      at(team, lane / 2 % 2, 4 * step + 2 * x_unit + lane / 16, kUnitColumns * d + x_column) +=
          (x_unit ? sums[1] : sums[0]) + other;
    }
  }
};

// One tap's sum over this block's tiles, from the definition. See exact_sum in toeplitz.cu.
template <typename Band, typename T>
__device__ __forceinline__ float exact_share(const T* dy, const T* x, int row, int column, int split,
                                             const BandTiling& g) {
  float share = 0;
#pragma unroll 1
  for (int number = split; number < g.tiles && !isnan(share); number += g.splits.value) {
    const Pixel corner = g.place<Band>(number).result;
    const int width = kUnitColumns * g.result_box.units.value, images = g.result_box.images;
#pragma unroll 1
    for (int image_row = 0; image_row < 2 * g.result_box.lines() && !isnan(share); ++image_row) {
      float sum = 0;
#pragma unroll 1
      for (int i = 0; i < width; ++i) {
        const Pixel at = {corner.image + image_row % images, corner.row + image_row / images,
                          corner.column + i};
        Int64 in_dy, in_x;
        if (g.result.locate<true>(at, in_dy) && g.source.locate<false>(g.under(at, row, column), in_x)) {
          sum += convert<float>(dy[in_dy]) * convert<float>(x[in_x]);
        }
      }
      share += sum;
    }
  }
  return share;
}

template <typename Band, int kSteps>
constexpr int kThreads = threads_to_declare(4 * kSteps * Band::kDiagonals + 2 * Band::kOutputs + 44);

template <typename T, typename Out, typename Band, int kSteps>
__global__ void __launch_bounds__((kThreads<Band, kSteps>))
    toeplitz_grad_weight(const T* __restrict__ dy, const T* __restrict__ x, float* partials, Out* dw,
                         BandTiling g) {
  constexpr int kParts = Band::kParts;
  const int team_size = (g.filter.steps + kSteps - 1) / kSteps, teams = blockDim.x / kWarpSize / team_size;
  const int warp = threadIdx.x / kWarpSize, team = warp / team_size, first_step = warp % team_size;
  const int jobs = (g.result_box.lines() + kStripLines - 1) / kStripLines * g.jobs_across.value;

  extern __shared__ Unit shared[];  // a line of zeros, the totals, x's tile, dy's tile
  const Totals<Band> totals = {reinterpret_cast<float*>(shared + Band::kInputs), 4 * g.filter.steps};
  const int cleared = Band::kInputs + teams * totals.size() / 4;
  Unit* const x_tile = shared + cleared;
  Unit* const dy_tile = x_tile + kParts * g.source_box.size();
  clear_units(shared, cleared);

  unsigned channel = blockIdx.x;
  const int split = peel(channel, g.splits);
  dy += channel * g.result.channel_stride;
  x += g.multiplier.divide(channel) * g.source.channel_stride;

  for (int number = split; number < g.tiles;) {
    float sums[kSteps * Band::kDiagonals][4] = {};
    for (int link = 0; link < (kParts == 1 ? kTilesInChain : 1) && number < g.tiles; ++link) {
      const Place place = g.place<Band>(number);
      number += g.splits.value;
      __syncthreads();  // Nobody still reads the last tiles.
      load_tile<kParts, false>(x_tile, g.source_box, x, g.source, place.source);
      load_tile<kParts, Band::kSpread>(dy_tile, g.result_box, dy, g.result, place.result);
      await_tiles();
      for_each_product<kParts>([&](int x_part, int dy_part) {
#pragma unroll 1
        for (int job = team; job < jobs; job += teams) {
          unsigned strip = job;
          const int unit = peel(strip, g.jobs_across) * Band::kOutputs;
          multiply_strip<T, Band, kSteps>(sums, x_tile + x_part * g.source_box.size() + unit,
                                          dy_tile + dy_part * g.result_box.size() + unit, shared,
                                          strip * kStripLines, place.lead, first_step, team_size, g);
        }
      });
    }
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      const int step = first_step + k * team_size;
      if (step < g.filter.steps) totals.add(sums + k * Band::kDiagonals, team, step);
    }
  }
  __syncthreads();  // Every warp's totals are complete.

  for (int tap = threadIdx.x; tap < g.filter.taps(); tap += blockDim.x) {
    const int tap_row = tap / g.filter.columns.size, tap_column = tap % g.filter.columns.size;
    const int row = tap_row * g.filter.rows.spread.value;
    const int column = tap_column * g.filter.columns.spread.value + g.filter.shift;
    float share = 0;
    for (int i = 0; i < teams; ++i) share += totals.at(i, 0, row, column) + totals.at(i, 1, row + 1, column);
    share =
        isfinite(share) ? unscaled<kParts>(share) : exact_share<Band>(dy, x, tap_row, tap_column, split, g);
    store_share(share, static_cast<Int64>(channel) * g.filter.taps() + tap, split, g.splits.value, partials,
                dw);
  }
}
