// C = alpha A B + beta C, with a warp for each tile of C. B is stored by columns.
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda;

template <typename T, typename Sum, int TM, int TN>
__global__ void wmma_gemm(const T* a, const T* b, Sum* c, int n, int k, int alpha, int beta) {
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize * TM, col = blockIdx.y * TN;
  wmma::fragment<wmma::matrix_a, TM, TN, 16, T, wmma::row_major> a_frag;
  wmma::fragment<wmma::matrix_b, TM, TN, 16, T, wmma::col_major> b_frag;
  wmma::fragment<wmma::accumulator, TM, TN, 16, Sum> acc_frag, c_frag;
  wmma::fill_fragment(acc_frag, 0.0f);
  for (int i = 0; i < k; i += 16) {
    wmma::load_matrix_sync(a_frag, a + row * k + i, k);
    wmma::load_matrix_sync(b_frag, b + col * k + i, k);
    wmma::mma_sync(acc_frag, a_frag, b_frag, acc_frag);
  }
  wmma::load_matrix_sync(c_frag, c + row * n + col, n, wmma::mem_row_major);
  for (int i = 0; i < c_frag.num_elements; i++)
    c_frag.x[i] = Sum(alpha) * acc_frag.x[i] + Sum(beta) * c_frag.x[i];
  wmma::store_matrix_sync(c + row * n + col, c_frag, n, wmma::mem_row_major);
}
