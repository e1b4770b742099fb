// Shared tile: a block copies the inputs that it needs to shared memory, and its threads read them there.

constexpr int kColumns = 32, kRows = 8;  // the threads of a block

// One element of a volume (one channel of one image), or the zero of the padding around it.
__device__ float element(const float* volume, int plane, int row, int column, int depth, int height,
                         int width) {
  const bool inside =
      0 <= plane && plane < depth && 0 <= row && row < height && 0 <= column && column < width;
  return inside ? volume[(plane * height + row) * width + column] : 0.0f;
}

// The grid is (blocks in a volume, channels, images).
__global__ void shared_tile(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ y,
                            int depth, int height, int width) {
  const long long volume = 1LL * blockIdx.z * gridDim.y + blockIdx.y;
  x += volume * depth * height * width;
  y += volume * depth * height * width;
  float weights[27];
  for (int tap = 0; tap < 27; ++tap) weights[tap] = w[blockIdx.y * 27 + tap];

  const int across = (width + kColumns - 1) / kColumns, down = (height + kRows - 1) / kRows;
  const int left = blockIdx.x % across * kColumns, top = blockIdx.x / across % down * kRows;
  const int plane = blockIdx.x / across / down;
  const int row = top + threadIdx.y, column = left + threadIdx.x;

  __shared__ float tile[3][kRows + 2][kColumns + 2];  // with a halo of one element all round
  for (int n = threadIdx.y * kColumns + threadIdx.x; n < (kRows + 2) * (kColumns + 2);
       n += kRows * kColumns) {
    const int i = n / (kColumns + 2), j = n % (kColumns + 2);
    for (int k = 0; k < 3; ++k) {
      tile[k][i][j] = element(x, plane + k - 1, top + i - 1, left + j - 1, depth, height, width);
    }
  }
  __syncthreads();  // The whole tile is written before any thread reads it.

  float sum = 0.0f;
#pragma unroll
  for (int tap = 0; tap < 27; ++tap) {
    const int k = tap / 9, i = tap / 3 % 3, j = tap % 3;
    sum += weights[tap] * tile[k][threadIdx.y + i][threadIdx.x + j];
  }
  if (row < height && column < width) y[(plane * height + row) * width + column] = sum;
}
