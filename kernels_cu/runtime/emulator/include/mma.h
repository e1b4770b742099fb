// Stands in for CUDA's header of this name: `nvcuda::wmma`, built on mma.sync as it is on a GPU.
//
// Every shape is two of the 16x8 products that mma.cuh draws:
//
//   16x16: side by side        32x8: one above the other        8x32: the transpose of 32x8
//
// CUDA does not say which lane holds which element, so a correct kernel treats all of a fragment's alike.
#pragma once

#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "intrinsics.h"

namespace nvcuda::wmma {

struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

namespace detail {

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;

template <typename T>
struct Stored {
  using Type = T;
};
template <>
struct Stored<precision::tf32> {
  using Type = float;
};

struct Place {
  int row, column;
};

// Which elements of a matrix a lane holds, in the order of mma.sync's registers.
template <typename Use, int kM, int kN, int kK>
struct Share {
  static constexpr bool kIsTransposed = kM == 8, kIsSum = kSame<Use, accumulator>;
  static constexpr bool kIsLeft = !kIsSum && kSame<Use, matrix_a> != kIsTransposed;
  static constexpr int kInWord = kK / 8;
  static constexpr int kInProduct = kIsSum ? 4 : (kIsLeft ? 4 : 2) * kInWord;
  static constexpr int kElements = (kIsSum ? kM * kN : kSame<Use, matrix_a> ? kM * kK : kK * kN) / 32;

  static Place place(int i) {
    const int g = emulator::position.lane / 4, t = emulator::position.lane % 4, second = i / kInProduct;
    const int down = kM == kN ? 0 : 16 * second, across = kM == kN ? 8 * second : 0;
    const int word = i % kInProduct / kInWord, term = t * kInWord + i % kInWord;
    const Place at = kIsSum    ? Place{down + g + i % 4 / 2 * 8, across + 2 * t + i % 2}
                     : kIsLeft ? Place{down + g + word % 2 * 8, term + word / 2 * 4 * kInWord}
                               : Place{term + word * 4 * kInWord, across + g};
    return kIsTransposed ? Place{at.column, at.row} : at;
  }

  static size_t offset(int i, unsigned stride, bool is_row_major) {
    const Place at = place(i);
    return is_row_major ? size_t(at.row) * stride + at.column : size_t(at.column) * stride + at.row;
  }
};

// Like every wmma call, a load or a store waits for the whole warp.
template <typename T>
void begin_access(const T* matrix, unsigned stride) {
  if (reinterpret_cast<size_t>(matrix) % 16 != 0) emulator_trap("a wmma matrix must be aligned to 32 bytes");
  if (stride * sizeof(T) % 16 != 0) emulator_trap("a wmma matrix's stride must be a multiple of 16 bytes");
  __syncwarp();
}

template <typename Fragment, typename T>
void load(Fragment& fragment, const T* matrix, unsigned stride, bool is_row_major) {
  using Share = typename Fragment::Share;
  begin_access(matrix, stride);
  for (int i = 0; i < Share::kElements; ++i) fragment.x[i] = matrix[Share::offset(i, stride, is_row_major)];
  for (int i = Share::kElements; i < Fragment::num_elements; ++i)
    fragment.x[i] = fragment.x[i % Share::kElements];
  __syncwarp();
}

// The registers of one of the two products. Bytes are exact as __half, and so are their sums as float.
template <typename Fragment>
void registers_of(const Fragment& fragment, int product, unsigned* words) {
  using Share = typename Fragment::Share;
  for (int i = 0; i < Share::kInProduct; ++i) {
    const auto value = fragment.x[(product * Share::kInProduct + i) % Share::kElements];
    if constexpr (sizeof(value) == 4) words[i] = __float_as_uint(value);
    if constexpr (sizeof(value) == 2) words[i / 2] |= unsigned(value.__x) << i % 2 * 16;
    if constexpr (sizeof(value) == 1) words[i / 2] |= unsigned(emulator_round16(value, 10)) << i % 2 * 16;
  }
}

}  // namespace detail

template <typename Use, int kM, int kN, int kK, typename T, typename Layout = void>
struct fragment {
  static_assert(kM * kN == 256 && kM >= 8 && kN >= 8 && (kK == 16 || (kK == 8 && kM == 16)),
                "not emulated: this shape of wmma. Use 16x16x16, 32x8x16, 8x32x16 or TF32's 16x16x8");
  static_assert(detail::kSame<Use, accumulator> || (kK == 8) == detail::kSame<T, precision::tf32>,
                "wmma's operands are 16-bit or 8-bit with k = 16, or precision::tf32 with k = 8");
  static_assert(detail::kSame<Use, accumulator> || !detail::kSame<T, float>,
                "wmma takes float operands only as precision::tf32");
  static_assert(__CUDA_ARCH__ >= 800 || (kK == 16 && !detail::kSame<T, __nv_bfloat16>),
                "bfloat16 and TF32 need sm_80");

  using Share = detail::Share<Use, kM, kN, kK>;
  using element_type = T;
  using storage_element_type = typename detail::Stored<T>::Type;
  // CUDA's operands of __half have 16 elements whatever their shape, some of them repeats.
  enum { num_elements = detail::kSame<T, __half> && !Share::kIsSum ? 16 : Share::kElements };
  enum { num_storage_elements = num_elements };
  storage_element_type x[num_elements];
};

template <typename Fragment>
void fill_fragment(Fragment& fragment, const typename Fragment::storage_element_type& value) {
  for (auto& element : fragment.x) element = value;
}

template <typename Use, int kM, int kN, int kK, typename T, typename Layout>
void load_matrix_sync(fragment<Use, kM, kN, kK, T, Layout>& operand,
                      const typename detail::Stored<T>::Type* matrix, unsigned stride) {
  static_assert(!detail::kSame<Use, accumulator>,
                "loading an accumulator takes mem_row_major or mem_col_major");
  detail::load(operand, matrix, stride, detail::kSame<Layout, row_major>);
}

template <int kM, int kN, int kK, typename T>
void load_matrix_sync(fragment<accumulator, kM, kN, kK, T>& sums, const T* matrix, unsigned stride,
                      layout_t layout) {
  detail::load(sums, matrix, stride, layout == mem_row_major);
}

template <int kM, int kN, int kK, typename T>
void store_matrix_sync(T* matrix, const fragment<accumulator, kM, kN, kK, T>& sums, unsigned stride,
                       layout_t layout) {
  using Share = detail::Share<accumulator, kM, kN, kK>;
  detail::begin_access(matrix, stride);
  for (int i = 0; i < Share::kElements; ++i)
    matrix[Share::offset(i, stride, layout == mem_row_major)] = sums.x[i];
  __syncwarp();
}

template <int kM, int kN, int kK, typename D, typename T, typename LayoutA, typename LayoutB, typename C>
void mma_sync(fragment<accumulator, kM, kN, kK, D>& d, const fragment<matrix_a, kM, kN, kK, T, LayoutA>& a,
              const fragment<matrix_b, kM, kN, kK, T, LayoutB>& b,
              const fragment<accumulator, kM, kN, kK, C>& c) {
  constexpr bool kIsInteger = detail::kSame<C, int>;
  for (int product = 0; product < 2; ++product) {
    unsigned left[4] = {}, right[2] = {};
    detail::registers_of(a, product, kM == 8 ? right : left);
    detail::registers_of(b, product, kM == 8 ? left : right);
    float sums[4];
    for (int i = 0; i < 4; ++i) sums[i] = kIsInteger ? 0.0f : float(c.x[4 * product + i]);
    emulator_mma(sums, left, right, kK == 8 ? 4 : 2, detail::kSame<T, __nv_bfloat16> ? 7 : 10);
    for (int i = 0; i < 4; ++i) {
      if constexpr (kIsInteger) d.x[4 * product + i] = c.x[4 * product + i] + int(sums[i]);
      if constexpr (!kIsInteger) d.x[4 * product + i] = sums[i];
    }
  }
}

inline float __float_to_tf32(float x) { return emulator::round_to_tf32(x); }

}  // namespace nvcuda::wmma
