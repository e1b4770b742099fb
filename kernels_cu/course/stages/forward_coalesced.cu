// Coalesced: neighbouring threads take neighbouring columns, which lie side by side in memory.

// One element of a volume (one channel of one image), or the zero of the padding around it.
__device__ float element(const float* volume, int plane, int row, int column, int depth, int height,
                         int width) {
  const bool inside =
      0 <= plane && plane < depth && 0 <= row && row < height && 0 <= column && column < width;
  return inside ? volume[(plane * height + row) * width + column] : 0.0f;
}

// The grid is (blocks in a volume, channels, images).
__global__ void coalesced(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ y,
                          int depth, int height, int width) {
  const long long volume = 1LL * blockIdx.z * gridDim.y + blockIdx.y;
  x += volume * depth * height * width;
  y += volume * depth * height * width;
  float weights[27];
  for (int tap = 0; tap < 27; ++tap) weights[tap] = w[blockIdx.y * 27 + tap];

  const int number = blockIdx.x * blockDim.x + threadIdx.x;
  if (number >= depth * height * width) return;
  const int column = number % width, row = number / width % height, plane = number / width / height;

  float sum = 0.0f;
#pragma unroll
  for (int tap = 0; tap < 27; ++tap) {
    const int k = tap / 9, i = tap / 3 % 3, j = tap % 3;
    sum += weights[tap] * element(x, plane + k - 1, row + i - 1, column + j - 1, depth, height, width);
  }
  y[(plane * height + row) * width + column] = sum;
}
