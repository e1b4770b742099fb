// A warp multiplies a 16 x k matrix by a k x 8 one, with cp.async, ldmatrix and mma.sync written in PTX.
// k is a multiple of 8, and the copies fill the rest of the last step with zeros.
#include <cuda_fp16.h>

#include <cstdint>

#define CP_ASYNC(to, from, bytes)                                                                        \
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], %2, %3;\n" ::"r"(to), "l"(from), "n"(16), \
               "r"(bytes))
#define LDMATRIX_X4(r, address)                                                     \
  asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];\n" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                     \
               : "r"(address))

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  uint32_t address;
  asm("{ .reg .u64 wide;\n\t"
      "  cvta.to.shared.u64 wide, %1;\n\t"
      "  cvt.u32.u64 %0, wide; }"
      : "=r"(address)
      : "l"(pointer));
  return address;
}

__global__ void ptx_gemm(const half* __restrict__ a, const half* __restrict__ b, float* c, int k) {
  __shared__ __align__(16) half as[16][24], bs[16][8];
  uint32_t lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  const int row = lane % 16, col = lane / 16 * 8;
  const uint32_t a_address = static_cast<uint32_t>(__cvta_generic_to_shared(&as[row][col]));
  float d[4] = {0, 0, 0, 0};
  for (int start = 0; start < k; start += 16) {
    CP_ASYNC(a_address, a + row * k + min(start + col, k - 8), start + col < k ? 16 : 0);
    asm volatile(
        "{\n"
        "  .reg .pred p;\n"
        "  setp.ne.b32 p, %0, 0;\n"
        "  @p cp.async.ca.shared.global [%1], [%2], 16, %3;\n"
        "}\n" ::"r"(int(lane < 16)),
        "r"(shared_address(bs[row])), "l"(b + 8 * min(start + row, k - 1)), "r"(start + row < k ? 16 : 0));
    asm volatile("cp.async.commit_group;\n" ::);
    asm volatile("cp.async.wait_group %0;\n" ::"n"(0));
    __syncthreads();
    uint32_t ra[4], rb[2];
    LDMATRIX_X4(ra, a_address);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(rb[0]), "=r"(rb[1])
                 : "r"(shared_address(bs[row])));
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};\n"
        : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])
        : "r"(ra[0]), "r"(ra[1]), "r"(ra[2]), "r"(ra[3]), "r"(rb[0]), "r"(rb[1]), "f"(d[0]), "f"(d[1]),
          "f"(d[2]), "f"(d[3]));
    __syncthreads();
  }
  for (int i = 0; i < 4; ++i) c[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = d[i];
}
