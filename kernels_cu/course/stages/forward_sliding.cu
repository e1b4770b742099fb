// Sliding: a thread walks along the depth axis, and each value that it reads serves three outputs.

constexpr int kColumns = 32, kRows = 8;  // the threads of a block

// One element of a volume (one channel of one image), or the zero of the padding around it.
__device__ float element(const float* volume, int plane, int row, int column, int depth, int height,
                         int width) {
  const bool inside =
      0 <= plane && plane < depth && 0 <= row && row < height && 0 <= column && column < width;
  return inside ? volume[(plane * height + row) * width + column] : 0.0f;
}

// The grid is (blocks in a volume, channels, images).
__global__ void sliding(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ y,
                        int depth, int height, int width) {
  const long long volume = 1LL * blockIdx.z * gridDim.y + blockIdx.y;
  x += volume * depth * height * width;
  y += volume * depth * height * width;
  float weights[27];
  for (int tap = 0; tap < 27; ++tap) weights[tap] = w[blockIdx.y * 27 + tap];

  const int across = (width + kColumns - 1) / kColumns;
  const int left = blockIdx.x % across * kColumns, top = blockIdx.x / across * kRows;
  const int row = top + threadIdx.y, column = left + threadIdx.x;

  __shared__ float tile[kRows + 2][kColumns + 2];  // with a halo of one element all round
  float behind = 0.0f, here = 0.0f, ahead = 0.0f;  // the outputs of planes plane - 1, plane and plane + 1
  for (int plane = 0; plane < depth; ++plane) {
    for (int n = threadIdx.y * kColumns + threadIdx.x; n < (kRows + 2) * (kColumns + 2);
         n += kRows * kColumns) {
      const int i = n / (kColumns + 2), j = n % (kColumns + 2);
      tile[i][j] = element(x, plane, top + i - 1, left + j - 1, depth, height, width);
    }
    __syncthreads();  // The whole tile is written before any thread reads it.
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      const int i = tap / 3, j = tap % 3;
      const float value = tile[threadIdx.y + i][threadIdx.x + j];
      ahead += weights[tap] * value;
      here += weights[9 + tap] * value;
      behind += weights[18 + tap] * value;
    }
    __syncthreads();  // Every thread has read this plane before the next one overwrites it.
    if (plane > 0 && row < height && column < width)
      y[((plane - 1) * height + row) * width + column] = behind;
    behind = here, here = ahead, ahead = 0.0f;
  }
  if (row < height && column < width) y[((depth - 1) * height + row) * width + column] = behind;
}
