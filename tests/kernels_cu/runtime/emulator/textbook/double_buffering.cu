// A tiled matrix product that copies the next pair of tiles while it multiplies this one.
#include <cuda_pipeline.h>

constexpr int TILE = 8;

__global__ void double_buffering(const float* a, const float* b, float* c, int n, int k) {
  __shared__ float as[2][TILE][TILE], bs[2][TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
  auto fetch = [&](int step) {
    __pipeline_memcpy_async(&as[step % 2][ty][tx], &a[row * k + step * TILE + tx], sizeof(float));
    __pipeline_memcpy_async(&bs[step % 2][ty][tx], &b[(step * TILE + ty) * n + col], sizeof(float));
  };
  fetch(0);
  __pipeline_commit();
  float sum = 0;
  for (int step = 0; step < k / TILE; ++step) {
    if (step + 1 < k / TILE) fetch(step + 1);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += as[step % 2][ty][i] * bs[step % 2][i][tx];
    __syncthreads();
  }
  c[row * n + col] = sum;
}
