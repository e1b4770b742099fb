// A 2D convolution with a thread for each element of the input tile, and the filter in constant memory.
#include <cstdint>
#include <cstdio>

#include "device_launch_parameters.h"

#define RADIUS 2
#define IN_TILE 16
#define OUT_TILE (IN_TILE - 2 * RADIUS)

namespace filter {
__constant__ float taps[2 * RADIUS + 1][2 * RADIUS + 1], gain = 1.0f;
}

__global__ void tiled_convolution(const uint8_t* image, float* out, std::int32_t height, int32_t width) {
  __shared__ float tile[IN_TILE][IN_TILE];
  const uint tx = threadIdx.x, ty = threadIdx.y;
  const int col = blockIdx.x * OUT_TILE + tx - RADIUS, row = blockIdx.y * OUT_TILE + ty - RADIUS;
  const bool inside = row >= 0 && row < height && col >= 0 && col < width;
  tile[ty][tx] = inside ? image[int64_t(row) * width + col] : 0.0f;
  __syncthreads();
  if (inside && tx - RADIUS < OUT_TILE && ty - RADIUS < OUT_TILE) {
    float sum = 0.0f;
    for (int i = -RADIUS; i <= RADIUS; i++) {
      for (int j = -RADIUS; j <= RADIUS; j++)
        sum += filter::taps[i + RADIUS][j + RADIUS] * tile[ty + i][tx + j];
    }
    out[row * width + col] = filter::gain * sum;
  }
}
