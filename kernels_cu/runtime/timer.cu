// Keeps the GPU busy for about this many clock cycles, while the host queues the work to be timed.
__global__ void stall(long long cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {
  }
}
