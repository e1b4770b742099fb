// No barriers: the tile goes, and the L1 cache serves the values that neighbouring threads share.

constexpr int kColumns = 32, kRows = 8;  // the threads of a block

// One element of a volume (one channel of one image), or the zero of the padding around it.
__device__ float element(const float* volume, int plane, int row, int column, int depth, int height,
                         int width) {
  const bool inside =
      0 <= plane && plane < depth && 0 <= row && row < height && 0 <= column && column < width;
  return inside ? volume[(plane * height + row) * width + column] : 0.0f;
}

// The grid is (blocks in a volume, channels, images).
__global__ void no_barriers(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ y,
                            int depth, int height, int width) {
  const long long volume = 1LL * blockIdx.z * gridDim.y + blockIdx.y;
  x += volume * depth * height * width;
  y += volume * depth * height * width;
  float weights[27];
  for (int tap = 0; tap < 27; ++tap) weights[tap] = w[blockIdx.y * 27 + tap];

  const int across = (width + kColumns - 1) / kColumns;
  const int left = blockIdx.x % across * kColumns, top = blockIdx.x / across * kRows;
  const int row = top + threadIdx.y, column = left + threadIdx.x;

  float behind = 0.0f, here = 0.0f, ahead = 0.0f;  // the outputs of planes plane - 1, plane and plane + 1
  for (int plane = 0; plane < depth; ++plane) {
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      const int i = tap / 3, j = tap % 3;
      const float value = element(x, plane, row + i - 1, column + j - 1, depth, height, width);
      ahead += weights[tap] * value;
      here += weights[9 + tap] * value;
      behind += weights[18 + tap] * value;
    }
    if (plane > 0 && row < height && column < width)
      y[((plane - 1) * height + row) * width + column] = behind;
    behind = here, here = ahead, ahead = 0.0f;
  }
  if (row < height && column < width) y[((depth - 1) * height + row) * width + column] = behind;
}
