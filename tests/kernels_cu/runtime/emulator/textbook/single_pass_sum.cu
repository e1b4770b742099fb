// Each block stores its sum and takes a ticket. The last one adds them up, and resets the counter.
__device__ unsigned int tickets = 0;

__global__ void single_pass_sum(const float* in, float* partial, float* total, int n) {
  __shared__ float sums[64];
  __shared__ bool is_last;
  const unsigned tid = threadIdx.x, i = blockIdx.x * blockDim.x + tid;
  sums[tid] = i < n ? in[i] : 0;
  __syncthreads();
  for (unsigned s = blockDim.x / 2; s > 0; s >>= 1) {
    if (tid < s) sums[tid] += sums[tid + s];
    __syncthreads();
  }
  if (tid == 0) {
    partial[blockIdx.x] = sums[0];
    __threadfence();
    is_last = atomicInc(&tickets, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && tid == 33) {
    float sum = 0;
    for (int block = 0; block < gridDim.x; ++block) sum += ((volatile float*)partial)[block];
    *total = sum;
    tickets = 0;
  }
}
