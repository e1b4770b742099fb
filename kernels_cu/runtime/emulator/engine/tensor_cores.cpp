// The twins of ldmatrix and mma.sync. include/mma.cuh draws which lane holds which element.
#include <cmath>
#include <cstring>
#include <vector>

#include "fault.h"
#include "launch.h"
#include "scheduler.h"
#include "sites.h"

namespace emulator {
namespace {

constexpr unsigned kAllLanes = ~0u;

bool is_whole_warp(void* const* records) {
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (records[lane] == nullptr) return false;
  }
  return true;
}

// Unlike a shuffle, these instructions cannot meet from two branches.
template <typename Record>
void check_same_instruction(void* const* records) {
  if (!launch.check) return;
  const Thread& first = *static_cast<Record*>(records[0])->thread;
  const Trace expected = trace_of(first);
  for (int lane = 1; lane < kWarpLanes; ++lane) {
    const Thread& other = *static_cast<Record*>(records[lane])->thread;
    const Trace actual = trace_of(other);
    if (memcmp(&actual, &expected, sizeof(Trace)) == 0) continue;
    fail("divergent warp: in %s, %s calls %s%s\nbut %s calls it%s", name_of_block().chars,
         name_of(first).chars, first.operation, at(expected).chars, name_of(other).chars, at(actual).chars);
  }
}

void require_whole_warp(const char* name, bool done) {
  if (!done) fail_here("partial warp", text("calls %s, which needs all 32 lanes of its warp", name));
}

struct BlockLoad {
  unsigned* blocks;
  const unsigned* row;
  int count;
  bool transposed, done = false;
  const Thread* thread = running;
};

void deal_blocks(void* const* records) {
  if (!is_whole_warp(records)) return;
  check_same_instruction<BlockLoad>(records);
  const auto of = [&](int lane) { return static_cast<BlockLoad*>(records[lane]); };
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    BlockLoad& load = *of(lane);
    const int g = lane / 4, t = lane % 4;
    for (int block = 0; block < load.count; ++block) {
      const auto element = [&](int row, int column) {
        return of(8 * block + row)->row[column / 2] >> column % 2 * 16 & 0xffff;
      };
      load.blocks[block] = load.transposed ? element(2 * t, g) | element(2 * t + 1, g) << 16
                                           : element(g, 2 * t) | element(g, 2 * t + 1) << 16;
    }
    load.done = true;
  }
}

struct Product {
  float* c;
  const unsigned *a, *b;
  int element_bytes, fraction_bits;
  bool done = false;
  const Thread* thread = running;
};

float from_bits(unsigned bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Writes the one or two elements of a register.
void unpack(const Product& product, unsigned word, double* elements) {
  static const std::vector<float> halves = [] {
    std::vector<float> all(1 << 16);
    for (unsigned bits = 0; bits < all.size(); ++bits) all[bits] = emulator_widen16(bits, 10);
    return all;
  }();
  if (product.element_bytes == 4) {
    elements[0] = from_bits(word & 0xffffe000);
  } else if (product.fraction_bits == 7) {
    elements[0] = from_bits(word << 16), elements[1] = from_bits(word & 0xffff0000);
  } else {
    elements[0] = halves[word & 0xffff], elements[1] = halves[word >> 16];
  }
}

// A tensor core also cuts each product to a few bits below the largest, so its last bits can differ from
// these.
float towards_zero(double sum) {
  const float nearest = float(sum);
  return std::isfinite(nearest) && std::fabs(nearest) > std::fabs(sum) ? std::nextafter(nearest, 0.0f)
                                                                       : nearest;
}

void count_mma(const Thread& thread, const double (&a)[16][16], const double (&b)[8][16], int depth) {
  Site& counts = counts_at(thread);
  ++counts.mmas;
  for (int k = 0; k < depth; ++k) {
    int rows = 0, columns = 0;
    for (const auto& row : a) rows += row[k] != 0;
    for (const auto& column : b) columns += column[k] != 0;
    counts.mma_products += rows * columns;
  }
}

void multiply_blocks(void* const* records) {
  if (!is_whole_warp(records)) return;
  check_same_instruction<Product>(records);
  const int in_word = 4 / static_cast<Product*>(records[0])->element_bytes, depth = 8 * in_word;
  double a[16][16], b[8][16];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const Product& product = *static_cast<Product*>(records[lane]);
    const int g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) unpack(product, product.a[i], &a[g + i % 2 * 8][(t + i / 2 * 4) * in_word]);
    for (int i = 0; i < 2; ++i) unpack(product, product.b[i], &b[g][(t + i * 4) * in_word]);
  }
  if (launch.tally != nullptr) count_mma(*static_cast<Product*>(records[0])->thread, a, b, depth);
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    Product& product = *static_cast<Product*>(records[lane]);
    const int g = lane / 4, t = lane % 4;
    double sums[4] = {product.c[0], product.c[1], product.c[2], product.c[3]};
    for (int k = 0; k < depth; ++k) {
      for (int i = 0; i < 4; ++i) sums[i] += a[g + i / 2 * 8][k] * b[2 * t + i % 2][k];
    }
    for (int i = 0; i < 4; ++i) product.c[i] = towards_zero(sums[i]);
    product.done = true;
  }
}

}  // namespace

EMULATOR_EXPORT void emulator_load_blocks(unsigned* blocks, const unsigned* row, int count, bool transposed) {
  REMEMBER_CALLER();
  BlockLoad load = {blocks, row, count, transposed};
  wait_for_lanes("ldmatrix", kAllLanes, &load, deal_blocks);
  require_whole_warp("ldmatrix", load.done);
}

EMULATOR_EXPORT void emulator_mma(float* c, const unsigned* a, const unsigned* b, int element_bytes,
                                  int fraction_bits) {
  REMEMBER_CALLER();
  Product product = {c, a, b, element_bytes, fraction_bits};
  wait_for_lanes("mma", kAllLanes, &product, multiply_blocks);
  require_whole_warp("mma", product.done);
}

}  // namespace emulator
