// An int8 convolution in the manner of LiteRT and CMSIS-NN, tested with no file system.

#include <stdio.h>

#include "vectors.h"

// sum * multiplier * 2^(shift - 31), rounded twice.
static int64_t rescale(int32_t sum, int32_t multiplier, int shift) {
  int left = shift > 0 ? shift : 0, right = left - shift;
  int64_t high = ((int64_t)sum * multiplier + (INT64_C(1) << (30 - left))) >> (31 - left);
  int64_t half = (INT64_C(1) << right) >> 1;
  return high < 0 ? -((half - high) >> right) : (half + high) >> right;
}

// The code under test: one element of y. x is NHWC and w is OHWI.
static int8_t element(const refconv_case* c, int n, int p, int q, int k) {
  int H = c->x_shape[1], W = c->x_shape[2], C = c->x_shape[3], R = c->w_shape[1], S = c->w_shape[2];
  int32_t sum = c->bias[k];
  for (int r = 0; r < R; ++r)
    for (int s = 0; s < S; ++s) {
      int i = p * c->stride[0] + r * c->dilation[0] - c->padding[0][0];
      int j = q * c->stride[1] + s * c->dilation[1] - c->padding[1][0];
      if (i < 0 || i >= H || j < 0 || j >= W) continue;
      const int8_t *x = c->x + ((n * H + i) * W + j) * C, *w = c->w + ((k * R + r) * S + s) * C;
      for (int channel = 0; channel < C; ++channel) sum += (x[channel] - c->x_zero_point) * w[channel];
    }
  int64_t y = rescale(sum, c->multiplier[k], c->shift[k]) + c->y_zero_point;
  return y < c->clamp[0] ? c->clamp[0] : y > c->clamp[1] ? c->clamp[1] : y;
}

int main(void) {
  static int8_t y[REFCONV_MAX_RESULT];
  int failures = 0;
  for (const refconv_case* c = refconv_cases; c < refconv_cases + REFCONV_CASES; ++c) {
    int8_t* next = y;
    for (int n = 0; n < c->y_shape[0]; ++n)
      for (int p = 0; p < c->y_shape[1]; ++p)
        for (int q = 0; q < c->y_shape[2]; ++q)
          for (int k = 0; k < c->y_shape[3]; ++k) *next++ = element(c, n, p, q, k);
    long wrong = refconv_first_wrong(c, y);
    if (wrong < 0) continue;
    printf("%s: y[%ld] is %d, expected %d\n", c->name, wrong, y[wrong], c->lowest[wrong]);
    ++failures;
  }
  printf("%d of %d cases failed\n", failures, REFCONV_CASES);
  return failures > 0;
}
