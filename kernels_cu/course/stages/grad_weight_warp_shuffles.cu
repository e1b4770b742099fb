// Warp shuffles: a warp adds up its sums from register to register, and the block needs one barrier.

constexpr int kThreads = 256;  // in a block

// One element of a volume (one channel of one image), or the zero of the padding around it.
__device__ float element(const float* volume, int plane, int row, int column, int depth, int height,
                         int width) {
  const bool inside =
      0 <= plane && plane < depth && 0 <= row && row < height && 0 <= column && column < width;
  return inside ? volume[(plane * height + row) * width + column] : 0.0f;
}

// Sums `value` over the warp, for every lane.
__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffff, value, distance);
  return value;
}

// The grid is (channels, blocks in a plane, images), so blocks that run together add to different filters.
__global__ void warp_shuffles(const float* __restrict__ dy, const float* __restrict__ x, float* dw, int depth,
                              int height, int width) {
  const long long volume = 1LL * blockIdx.z * gridDim.x + blockIdx.x;
  dy += volume * depth * height * width;
  x += volume * depth * height * width;
  dw += blockIdx.x * 27;
  // A thread beyond the last row reads only zeros from dy, so it adds nothing.
  const int number = blockIdx.y * kThreads + threadIdx.x, row = number / width, column = number % width;

  float sums[27] = {};
  float behind = 0.0f, here = element(dy, 0, row, column, depth, height, width);
  for (int plane = 0; plane < depth; ++plane) {
    const float ahead = element(dy, plane + 1, row, column, depth, height, width);
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      const float value = element(x, plane, row + tap / 3 - 1, column + tap % 3 - 1, depth, height, width);
      sums[tap] += ahead * value;
      sums[9 + tap] += here * value;
      sums[18 + tap] += behind * value;
    }
    behind = here, here = ahead;
  }

  __shared__ float shares[kThreads / 32][27];
#pragma unroll
  for (int tap = 0; tap < 27; ++tap) {
    const float share = warp_sum(sums[tap]);
    if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32][tap] = share;
  }
  __syncthreads();  // Every warp's shares are written before any thread adds them up.
  if (threadIdx.x < 27) {
    float total = 0.0f;
    for (int warp = 0; warp < kThreads / 32; ++warp) total += shares[warp][threadIdx.x];
    atomicAdd(&dw[threadIdx.x], total);
  }
}
