// relu(A^T B) in TF32, with the result staged through shared memory by columns.
#include <mma.h>
using namespace nvcuda::wmma;

__global__ void wmma_tf32(const float* a, const float* b, float* c, int k) {
  __shared__ __align__(32) float staged[16][20];
  fragment<matrix_a, 16, 16, 8, precision::tf32, col_major> a_frag;
  fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> b_frag;
  fragment<accumulator, 16, 16, 8, float> sums;
  fill_fragment(sums, 0.0f);
  for (int i = 0; i < k; i += 8) {
    load_matrix_sync(a_frag, a + 16 * i, 16);
    load_matrix_sync(b_frag, b + 16 * i, 16);
    for (int t = 0; t < a_frag.num_elements; t++) a_frag.x[t] = __float_to_tf32(a_frag.x[t]);
    for (int t = 0; t < b_frag.num_elements; t++) b_frag.x[t] = __float_to_tf32(b_frag.x[t]);
    mma_sync(sums, a_frag, b_frag, sums);
  }
  store_matrix_sync(&staged[0][0], sums, 20, mem_col_major);
  for (int i = threadIdx.x; i < 256; i += 32) c[i] = fmaxf(staged[i % 16][i / 16], 0.0f);
}
