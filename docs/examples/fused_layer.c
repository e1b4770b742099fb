// One layer, with its shape compiled in: y = relu(conv(x, w) + bias + residual).
// x, y and the residual are NHWC, w is HWIO, and the 3x3 filter has a padding of 1.

enum { H = 14, W = 14, C = 32, K = 48 };

void fused_layer(const float* x, const float* w, const float* bias, const float* residual, float* y) {
  for (int pixel = 0; pixel < H * W; ++pixel) {
    float sums[K];
    for (int k = 0; k < K; ++k) sums[k] = bias[k] + residual[pixel * K + k];
    for (int tap = 0; tap < 9; ++tap) {
      int i = pixel / W + tap / 3 - 1, j = pixel % W + tap % 3 - 1;
      if (i < 0 || i >= H || j < 0 || j >= W) continue;
      for (int c = 0; c < C; ++c)
        for (int k = 0; k < K; ++k) sums[k] += x[(i * W + j) * C + c] * w[(tap * C + c) * K + k];
    }
    for (int k = 0; k < K; ++k) y[pixel * K + k] = sums[k] < 0 ? 0 : sums[k];
  }
}
