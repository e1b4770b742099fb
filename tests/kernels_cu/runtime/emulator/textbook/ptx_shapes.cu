// The product of a 16 x 8 matrix and the transpose of an 8 x 8 one, by four more forms of mma.sync.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename Pair>
__device__ unsigned word(Pair pair) {
  return reinterpret_cast<unsigned&>(pair);
}

__device__ unsigned tf32(float value) {
  unsigned rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

__global__ void ptx_shapes(const float* a, const float* b, float* c) {
  const int g = threadIdx.x / 4, t = threadIdx.x % 4;
  const float2 top = ((const float2*)a)[4 * g + t], bottom = ((const float2*)a)[32 + 4 * g + t];
  const float2 right = ((const float2*)b)[4 * g + t];
  float d[4][4] = {};

  unsigned halves[2] = {};
  asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3}, {%4}, {%0,%1};"
      : "+r"(halves[0]), "+r"(halves[1])
      : "r"(word(__float22half2_rn(top))), "r"(word(__float22half2_rn(bottom))),
        "r"(word(__float22half2_rn(right))));
  for (int i = 0; i < 4; ++i) d[0][i] = __half2float(reinterpret_cast<half*>(halves)[i]);

  asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%7,%7,%7,%7};"
      : "=f"(d[1][0]), "=f"(d[1][1]), "=f"(d[1][2]), "=f"(d[1][3])
      : "r"(word(__float22bfloat162_rn(top))), "r"(word(__float22bfloat162_rn(bottom))),
        "r"(word(__float22bfloat162_rn(right))), "f"(0.0f));

  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(d[2][0]), "+f"(d[2][1]), "+f"(d[2][2]), "+f"(d[2][3])
      : "r"(tf32(top.x)), "r"(tf32(bottom.x)), "r"(tf32(top.y)), "r"(tf32(bottom.y)), "r"(tf32(right.x)),
        "r"(tf32(right.y)));

  for (int k = t; k < 8; k += 4)
    asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(d[3][0]), "+f"(d[3][1]), "+f"(d[3][2]), "+f"(d[3][3])
        : "r"(tf32(a[8 * g + k])), "r"(tf32(a[64 + 8 * g + k])), "r"(tf32(b[8 * g + k])));

  for (int i = 0; i < 16; ++i) c[i / 2 * 64 + 8 * g + 2 * t + i % 2] = d[i / 4][i % 4];
}
