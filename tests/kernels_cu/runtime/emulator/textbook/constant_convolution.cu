// A 1D convolution whose mask is in constant memory, which has room for a longer one.
#include <cuda_runtime.h>
#include <stdio.h>

#define MAX_MASK_WIDTH 16
__constant__ float mask[MAX_MASK_WIDTH];

extern "C" __global__ void constant_convolution(const float* in, float* out, int mask_width, int width) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= width) return;
  float value = 0.0f;
  int start = i - mask_width / 2;
  for (int j = 0; j < mask_width; j++) {
    if (start + j >= 0 && start + j < width) value += in[start + j] * mask[j];
  }
  out[i] = value;
}
