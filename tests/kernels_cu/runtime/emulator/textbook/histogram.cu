// A histogram in shared memory, with a maximum by compare-and-swap and a flag that many threads raise.
#include <float.h>

__device__ void atomic_max(float* address, float value) {
  int* bits = reinterpret_cast<int*>(address);
  int old = *bits, assumed;
  do {
    assumed = old;
    old = atomicCAS(bits, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
  } while (assumed != old);
}

__global__ void histogram(const float* in, uint* bins, float* largest, bool* has_negative, size_t n) {
  __shared__ uint own[16];
  if (threadIdx.x < 16) own[threadIdx.x] = 0;
  __syncthreads();
  float most = -FLT_MAX;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
    atomicAdd_block(&own[min(__float2uint_rd(in[i]), 15u)], 1u);
    most = fmaxf(most, in[i]);
    if (in[i] < 0) *has_negative = true;
  }
  atomic_max(largest, most);
  __syncthreads();
  if (threadIdx.x < 16) atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}
