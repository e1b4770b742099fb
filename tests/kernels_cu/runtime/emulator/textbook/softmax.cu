// A warp takes a row.
#include <cmath>

__global__ void softmax(const float* in, float* out, int columns) {
  in += blockIdx.x * columns, out += blockIdx.x * columns;
  float most = -INFINITY, sum = 0.0f;
  for (int i = threadIdx.x; i < columns; i += warpSize) most = std::fmax(most, __ldcs(in + i));
  for (int offset = 16; offset > 0; offset /= 2)
    most = fmaxf(most, __shfl_xor_sync(0xffffffff, most, offset));
  for (int i = threadIdx.x; i < columns; i += warpSize) sum += out[i] = std::exp(in[i] - most);
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_xor_sync(0xffffffff, sum, offset);
  for (int i = threadIdx.x; i < columns; i += warpSize) out[i] /= sum;
}
