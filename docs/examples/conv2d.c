// A float32 2D convolution, run on golden vectors: conv2d DIR/0*

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  char header[128];  // Every exported file has a header of this size, and then its data.
  long shape[4];
  size_t count;
  void* data;
} Array;

static void require(int holds, const char* problem, const char* place) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", place, problem);
  exit(1);
}

static FILE* open_in(const char* directory, const char* name, const char* mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", directory, name);
  FILE* file = fopen(path, mode);
  require(file != NULL, "cannot open it", path);
  return file;
}

// `descr` is the .npy name of the dtype, such as "<f4". Its last digit is the size of an element.
static Array load(const char* directory, const char* name, const char* descr, int axes) {
  Array a = {.count = 1};
  FILE* file = open_in(directory, name, "rb");
  require(fread(a.header, sizeof a.header, 1, file) == 1, "no header", name);
  char text[sizeof a.header] = {0};
  memcpy(text, a.header + 10, sizeof a.header - 10);
  char* next = strchr(text, '(');
  require(next && strstr(text, descr), "another dtype", name);
  for (int axis = 0; axis < axes; ++axis) a.count *= a.shape[axis] = strtol(next + 1, &next, 10);
  require(*next == ')' || next[1] == ')', "another rank", name);
  size_t size = descr[2] - '0';
  a.data = malloc(a.count * size);
  require(a.data && fread(a.data, size, a.count, file) == a.count, "truncated", name);
  fclose(file);
  return a;
}

typedef struct {
  int64_t groups;
  struct {
    int64_t stride, dilation, low, high;
  } rows, columns;
} Geometry;

// The code under test: one element of y.
static float element(const Array* x, const Array* w, const Geometry* g, long n, long k, long p, long q) {
  const float *xs = x->data, *ws = w->data;
  long C = x->shape[1], H = x->shape[2], W = x->shape[3];
  long ins = w->shape[1], R = w->shape[2], S = w->shape[3];
  long first = k / (w->shape[0] / g->groups) * ins;
  float sum = 0;
  for (long c = 0; c < ins; ++c)
    for (long r = 0; r < R; ++r)
      for (long s = 0; s < S; ++s) {
        long i = p * g->rows.stride + r * g->rows.dilation - g->rows.low;
        long j = q * g->columns.stride + s * g->columns.dilation - g->columns.low;
        if (i < 0 || i >= H || j < 0 || j >= W) continue;
        sum += xs[((n * C + first + c) * H + i) * W + j] * ws[((k * ins + c) * R + r) * S + s];
      }
  return sum;
}

static void run(const char* directory) {
  Array x = load(directory, "x.npy", "<f4", 4), w = load(directory, "w.npy", "<f4", 4);
  Array geometry = load(directory, "geometry.npy", "<i8", 1);
  // The result has the shape of expected.npy, so that header serves once it says float32.
  Array y = load(directory, "expected.npy", "<f8", 4);
  memcpy(strstr(y.header + 10, "<f8"), "<f4", 3);
  FILE* file = open_in(directory, "result.npy", "wb");
  fwrite(y.header, sizeof y.header, 1, file);
  for (long n = 0; n < y.shape[0]; ++n)
    for (long k = 0; k < y.shape[1]; ++k)
      for (long p = 0; p < y.shape[2]; ++p)
        for (long q = 0; q < y.shape[3]; ++q) {
          float value = element(&x, &w, geometry.data, n, k, p, q);
          fwrite(&value, sizeof value, 1, file);
        }
  require(!ferror(file) && fclose(file) == 0, "cannot write the result", directory);
  free(x.data), free(w.data), free(geometry.data), free(y.data);
}

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) run(argv[i]);
  return 0;
}
