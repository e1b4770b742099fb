// A 128-point FFT, in place in global memory, with a thread for each butterfly.
#include <math.h>

__global__ void radix2_fft(const float2* in, float2* out) {
  const uint t = threadIdx.x;
  for (uint i = t; i < 128; i += 64) out[__brev(i) >> 25] = in[i];
  for (uint span = 1; span < 128; span *= 2) {
    __syncthreads();
    const uint k = t % span, i = 2 * (t - k) + k;
    float sine, cosine;
    sincospif(-float(k) / span, &sine, &cosine);
    const float2 a = out[i], b = out[i + span];
    const float2 turned = make_float2(b.x * cosine - b.y * sine, b.x * sine + b.y * cosine);
    out[i] = make_float2(a.x + turned.x, a.y + turned.y);
    out[i + span] = make_float2(a.x - turned.x, a.y - turned.y);
  }
}
