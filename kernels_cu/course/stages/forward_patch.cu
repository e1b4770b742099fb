// Patch: a thread owns several rows, so a value that it reads serves up to nine outputs.

constexpr int kColumns = 32, kRows = 8;  // the threads of a block
constexpr int kPatch = 4;                // the rows of a thread

// One element of a volume (one channel of one image), or the zero of the padding around it.
__device__ float element(const float* volume, int plane, int row, int column, int depth, int height,
                         int width) {
  const bool inside =
      0 <= plane && plane < depth && 0 <= row && row < height && 0 <= column && column < width;
  return inside ? volume[(plane * height + row) * width + column] : 0.0f;
}

// The grid is (blocks in a volume, channels, images).
__global__ void patch(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ y,
                      int depth, int height, int width) {
  const long long volume = 1LL * blockIdx.z * gridDim.y + blockIdx.y;
  x += volume * depth * height * width;
  y += volume * depth * height * width;
  float weights[27];
  for (int tap = 0; tap < 27; ++tap) weights[tap] = w[blockIdx.y * 27 + tap];

  const int across = (width + kColumns - 1) / kColumns;
  const int left = blockIdx.x % across * kColumns, top = blockIdx.x / across * kRows * kPatch;
  const int row = top + threadIdx.y * kPatch, column = left + threadIdx.x;

  float behind[kPatch] = {}, here[kPatch] = {}, ahead[kPatch] = {};
  for (int plane = 0; plane < depth; ++plane) {
    float window[kPatch + 2][3];
#pragma unroll
    for (int n = 0; n < (kPatch + 2) * 3; ++n) {
      const int i = n / 3, j = n % 3;
      window[i][j] = element(x, plane, row + i - 1, column + j - 1, depth, height, width);
    }
#pragma unroll
    for (int p = 0; p < kPatch; ++p) {
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) {
        const int i = tap / 3, j = tap % 3;
        const float value = window[p + i][j];
        ahead[p] += weights[tap] * value;
        here[p] += weights[9 + tap] * value;
        behind[p] += weights[18 + tap] * value;
      }
      if (plane > 0 && row + p < height && column < width) {
        y[((plane - 1) * height + row + p) * width + column] = behind[p];
      }
      behind[p] = here[p], here[p] = ahead[p], ahead[p] = 0.0f;
    }
  }
#pragma unroll
  for (int p = 0; p < kPatch; ++p) {
    if (row + p < height && column < width) y[((depth - 1) * height + row + p) * width + column] = behind[p];
  }
}
