// Direct convolution: the definition, with one thread for each element of y or dx, and whole blocks
// for each element of dw. The geometry and all strides are run-time values, so one compiled kernel
// serves every problem of a dtype, in any layout. It is the fallback, and reuses nothing.
//
// Along each spatial axis, output o and tap t meet at input  i = o * stride + t * dilation - padding.
#include "axes.cuh"
#include "epilogue.cuh"
#include "padding.cuh"
#include "reduce.cuh"

template <typename Index>
struct Geometry {
  Axes<Index> x_shape, w_shape, y_shape;
  Axes<Index> x_strides, w_strides, y_strides, residual_strides;
  Axes<Index> stride, dilation, padding;  // spatial axes only
  Index group_out_channels;
  Index count;          // the elements of y or dx; for dw, the terms of one element
  Index splits;         // blocks for each element of dw
  Index channels_last;  // the order in which the elements of the result are taken

  __device__ Index input(int axis, Index output, Index tap) const {
    return output * stride[axis] + tap * dilation[axis] - padding[axis];
  }

  // The output that meets `input` through `tap`, or -1 if none does.
  __device__ Index output(int axis, Index input, Index tap) const {
    const Index distance = input + padding[axis] - tap * dilation[axis];
    if (stride[axis] == 1) return within(distance, y_shape[axis]) ? distance : -1;  // no division
    if (distance < 0 || distance % stride[axis] != 0) return -1;
    return distance / stride[axis] < y_shape[axis] ? distance / stride[axis] : -1;
  }
};

// Calls visit(position, tap) for each tap. Along each spatial axis, locate(axis, t) gives the position
// that tap t meets, or a negative number to skip it.
template <int kAxis = 2, typename Index, typename Locate, typename Visit>
__device__ __forceinline__ void for_each_tap(const Axes<Index>& w_shape, Axes<Index> position,
                                             Axes<Index> tap, Locate locate, Visit visit) {
  if constexpr (kAxis == kAxes) {
    visit(position, tap);
  } else {
#pragma unroll 1
    for (tap[kAxis] = 0; tap[kAxis] < w_shape[kAxis]; ++tap[kAxis]) {
      position[kAxis] = locate(kAxis, tap[kAxis]);
      if (position[kAxis] >= 0) for_each_tap<kAxis + 1>(w_shape, position, tap, locate, visit);
    }
  }
}

template <typename Acc, typename T, typename Index>
__device__ __forceinline__ Acc add_dot(Acc sum, const T* a, Index a_stride, const T* b, Index b_stride,
                                       Index length) {
  for (Index i = 0; i < length; ++i)
    sum = sum + convert<Acc>(a[i * a_stride]) * convert<Acc>(b[i * b_stride]);
  return sum;
}

template <typename T, typename Index>
__device__ __forceinline__ Accumulator<T> y_at(const Axes<Index>& at, const T* x, const T* w,
                                               const Epilogue<T>& epilogue, const Geometry<Index>& g) {
  const Index image = at[0], filter = at[1], channels = g.w_shape[1];
  const Index first_channel = filter / g.group_out_channels * channels;

  Accumulator<T> sum = epilogue.start(filter);
  for_each_tap(
      g.w_shape, {image, first_channel}, {filter, 0},
      [&](int axis, Index tap) {
        const Index input = g.input(axis, at[axis], tap);
        return input < g.x_shape[axis] ? input : -1;
      },
      [&](const Axes<Index>& in_x, const Axes<Index>& in_w) {
        sum = add_dot(sum, x + offset_of(in_x, g.x_strides), g.x_strides[1], w + offset_of(in_w, g.w_strides),
                      g.w_strides[1], channels);
      });
  return epilogue.finish(sum, offset_of(at, g.residual_strides));
}

template <typename T, typename Out, typename Index>
__global__ void direct_forward(const T* __restrict__ x, const T* __restrict__ w, Out* __restrict__ y,
                               const void* bias, const void* residual, void* slopes, EpilogueFlags flags,
                               Geometry<Index> g) {
  const Index index = global_thread<Index>();
  if (index >= g.count) return;
  const Axes<Index> at = position_of(index, g.y_shape, g.channels_last);
  y[offset_of(at, g.y_strides)] = convert<Out>(y_at(at, x, w, {bias, residual, slopes, flags}, g));
}

// Each thread gathers the outputs that read its input. Scattering from the outputs, as the NumPy
// reference does, would need atomics.
template <typename T, typename Index>
__device__ __forceinline__ Accumulator<T> dx_at(const Axes<Index>& at, const T* dy, const T* w,
                                                const Epilogue<T>& epilogue, const Geometry<Index>& g) {
  const Index image = at[0], channel = at[1], filters = g.group_out_channels;
  const Index first_filter = channel / g.w_shape[1] * filters;

  Accumulator<T> sum = epilogue.start(channel);
  for_each_tap(
      g.w_shape, {image, first_filter}, {first_filter, channel % g.w_shape[1]},
      [&](int axis, Index tap) { return g.output(axis, at[axis], tap); },
      [&](const Axes<Index>& in_y, const Axes<Index>& in_w) {
        sum = add_dot(sum, dy + offset_of(in_y, g.y_strides), g.y_strides[1],
                      w + offset_of(in_w, g.w_strides), g.w_strides[0], filters);
      });
  return epilogue.finish(sum, offset_of(at, g.residual_strides));
}

template <typename T, typename Out, typename Index>
__global__ void direct_grad_input(const T* __restrict__ dy, const T* __restrict__ w, Out* __restrict__ dx,
                                  const void* bias, const void* residual, void* slopes, EpilogueFlags flags,
                                  Geometry<Index> g) {
  const Index index = global_thread<Index>();
  if (index >= g.count) return;
  const Axes<Index> at = position_of(index, g.x_shape, g.channels_last);
  dx[offset_of(at, g.x_strides)] = convert<Out>(dx_at(at, dy, w, {bias, residual, slopes, flags}, g));
}

// For an algorithm that adds zero weights of its own, which turn an Inf into NaNs where it has no part.
// If that algorithm has raised the flag, this computes its results that are not finite again.
template <typename T, typename Out, typename Index, bool kTransposed>
__global__ void repair_non_finite(const T* __restrict__ source, const T* __restrict__ w, Out* result,
                                  const void* bias, const void* residual, void* slopes, EpilogueFlags flags,
                                  const int* saw_non_finite, Geometry<Index> g) {
  if (!*saw_non_finite) return;
  const Epilogue<T> epilogue = {bias, residual, slopes, flags};
  for (Index index = global_thread<Index>(); index < g.count; index += gridDim.x * blockDim.x) {
    const Axes<Index> at = position_of(index, kTransposed ? g.x_shape : g.y_shape, g.channels_last);
    Out& element = result[offset_of(at, kTransposed ? g.x_strides : g.y_strides)];
    if (is_finite(convert<Accumulator<Out>>(element))) continue;
    element =
        convert<Out>(kTransposed ? dx_at(at, source, w, epilogue, g) : y_at(at, source, w, epilogue, g));
  }
}

// The elements of one channel that some padding reads: `low` and `high` of them at each end of each axis.
template <typename Index>
struct Frame {
  Axes<Index> low, high;
  Index count, mode;

  // The frame is cut into one slab for each axis: that axis's two ends, inside the frame of the axes
  // before it.
  __device__ __forceinline__ Axes<Index> position(Index index, const Axes<Index>& shape) const {
    Axes<Index> extent = shape, at = {};
    extent[0] = extent[1] = 1;
#pragma unroll
    for (int axis = 2; axis < kAxes; ++axis) {
      extent[axis] = low[axis] + high[axis];
      const Index slab = extent[2] * extent[3] * extent[4], interior = shape[axis] - extent[axis];
      if (within(index, slab)) {
        at = position_of(index, extent);
        if (at[axis] >= low[axis]) at[axis] += interior;
#pragma unroll
        for (int before = 2; before < axis; ++before) at[before] += low[before];
      }
      index -= slab;
      extent[axis] = interior;
    }
    return at;
  }
};

// Adds the products of every output that reads the element `at`, itself or as padding.
template <int kAxis, typename Acc, typename T, typename Index>
__device__ __forceinline__ Acc add_readers(Acc sum, const T* dy, const T* w, const Axes<Index>& at,
                                           const Geometry<Index>& g, Index mode) {
  if constexpr (kAxis == kAxes) {
    return add_dot(sum, dy, g.y_strides[1], w, g.w_strides[0], g.group_out_channels);
  } else {
    const Index last = g.input(kAxis, g.y_shape[kAxis] - 1, g.w_shape[kAxis] - 1);
    for_each_reader(at[kAxis], g.x_shape[kAxis], -g.padding[kAxis], last + 1, mode, [&](Index position) {
#pragma unroll 1
      for (Index tap = 0; tap < g.w_shape[kAxis]; ++tap) {
        const Index output = g.output(kAxis, position, tap);
        if (output < 0) continue;
        sum = add_readers<kAxis + 1>(sum, dy + output * g.y_strides[kAxis], w + tap * g.w_strides[kAxis], at,
                                     g, mode);
      }
    });
    return sum;
  }
}

// With a padding mode, dx differs from that of zero padding only in the frame. So a depthwise kernel can
// ignore the mode, and this one then writes the frame again, whole, so that it is rounded only once.
template <typename T, typename Out, typename Index>
__global__ void grad_input_frame(const T* __restrict__ dy, const T* __restrict__ w, Out* __restrict__ dx,
                                 const void* bias, const void* residual, void* slopes, EpilogueFlags flags,
                                 Geometry<Index> g, Frame<Index> frame) {
  const Epilogue<T> epilogue = {bias, residual, slopes, flags};
  Index index = global_thread<Index>();
  if (index >= g.count) return;
  const Index channel = g.channels_last ? peel(index, g.x_shape[1]) : 0;
  Axes<Index> at = frame.position(peel(index, frame.count), g.x_shape);
  at[1] = g.channels_last ? channel : peel(index, g.x_shape[1]);
  at[0] = index;
  const Index first_filter = at[1] * g.group_out_channels;
  dy += at[0] * g.y_strides[0] + first_filter * g.y_strides[1];
  const auto sum =
      add_readers<2>(epilogue.start(at[1]), dy, w + first_filter * g.w_strides[0], at, g, frame.mode);
  const Index offset = offset_of(at, g.x_strides);
  dx[offset] = convert<Out>(epilogue.finish(sum, offset));
}

// Block (element, split, element): its threads stride over the images and outputs. dw is dense, in either
// layout.
template <typename T, typename Out, typename Index>
__global__ void direct_grad_weight(const T* __restrict__ dy, const T* __restrict__ x,
                                   Accumulator<T>* partials, Out* dw, Geometry<Index> g) {
  using Acc = Accumulator<T>;
  const Index element = static_cast<Index>(blockIdx.z) * gridDim.x + blockIdx.x;  // x alone ends at 2^31.
  const Index threads = blockDim.x, split = blockIdx.y;
  const Axes<Index> tap = position_of(element, g.w_shape, g.channels_last);
  if (tap[0] >= g.w_shape[0]) return;
  const Index filter = tap[0], channel = filter / g.group_out_channels * g.w_shape[1] + tap[1];
  Axes<Index> terms = g.y_shape;
  terms[1] = 1;

  Acc sum[1] = {};
  for (Index term = split * threads + threadIdx.x; term < g.count; term += g.splits * threads) {
    Axes<Index> in_y = position_of(term, terms), in_x = {in_y[0], channel};
    in_y[1] = filter;
    bool is_inside = true;
#pragma unroll
    for (int axis = 2; axis < kAxes; ++axis) {
      in_x[axis] = g.input(axis, in_y[axis], tap[axis]);
      is_inside = is_inside && within(in_x[axis], g.x_shape[axis]);
    }
    if (is_inside) {
      sum[0] = sum[0] +
               convert<Acc>(dy[offset_of(in_y, g.y_strides)]) * convert<Acc>(x[offset_of(in_x, g.x_strides)]);
    }
  }
  block_sums(sum, [&](int, Acc share) { store_share(share, element, split, g.splits, partials, dw); });
}
