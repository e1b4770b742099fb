// A prefix sum in one launch. Blocks number themselves as they start, and each waits for the one before.
__global__ void chained_scan(int* data, int* carries, volatile int* flags, int* started) {
  __shared__ int values[64], number, carry;
  const int t = threadIdx.x;
  if (t == 0) number = atomicAdd(started, 1);
  __syncthreads();
  values[t] = data[64 * number + t];
  for (int stride = 1; stride < 64; stride *= 2) {
    __syncthreads();
    const int earlier = t >= stride ? values[t - stride] : 0;
    __syncthreads();
    values[t] += earlier;
  }
  if (t == 63) {
    while (number > 0 && flags[number] == 0) {
    }
    __threadfence();
    carry = number > 0 ? carries[number] : 0;
    carries[number + 1] = carry + values[63];
    __threadfence();
    flags[number + 1] = 1;
  }
  __syncthreads();
  data[64 * number + t] = carry + values[t];
}
