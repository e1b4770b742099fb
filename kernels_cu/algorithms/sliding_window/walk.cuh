// Where one thread of a sliding-window kernel walks, and how it reads the planes on its way.
#pragma once

#include "window.cuh"

struct Geometry {
  Volume source, result;
  Corner first_source, first_result;  // where the first patch's window and results begin
  Divisor patch_columns, patch_rows;
  Divisor chunks;  // A walk of `steps` steps is cut into chunks of `chunk_steps`, to make more threads.
  Divisor result_channels, multiplier;  // Channels are counted in bundles.
  int steps, chunk_steps;
  int walks;  // in all; for the weight gradient, in one channel
  int padding_mode;
};

// One thread's share: a patch, and a chunk of the depth axis. Steps are counted from the chunk's start.
//
//     0 ........ first ............. stop ........ count + kLag
//       padding         real planes       padding
template <typename TileType>
struct Walker {
  using Walk = typename TileType::Walk;
  unsigned image, channel;  // the result's
  Corner source, result;    // the first window, and the first patch to be completed
  int count;                // the steps that complete results; kLag more come before them
  int first, stop;          // the steps that read something
  int plane_limit;          // no plane from here on is needed

  // Walk `number` of all. Neighbouring threads take neighbours in memory: channels if they come last, and
  // otherwise columns.
  static __device__ __forceinline__ Walker among_all(unsigned number, const Geometry& g) {
    const unsigned channel = TileType::kChannelsLast ? peel(number, g.result_channels) : 0;
    Walker walker(number, channel, g);
    if (!TileType::kChannelsLast) walker.channel = peel(walker.image, g.result_channels);
    return walker;
  }

  // Walk `number` of one channel.
  __device__ __forceinline__ Walker(unsigned number, unsigned channel, const Geometry& g) : channel(channel) {
    const int column = peel(number, g.patch_columns), row = peel(number, g.patch_rows);
    const int skipped = peel(number, g.chunks) * g.chunk_steps;
    image = number;
    source = {g.first_source.plane + skipped * Walk::kReads,
              g.first_source.row + row * TileType::Rows::kAdvance,
              g.first_source.column + column * TileType::Columns::kAdvance};
    result = {g.first_result.plane + skipped * Walk::kWrites,
              g.first_result.row + row * TileType::Rows::kLength, column * TileType::Columns::kLength};
    count = min(g.chunk_steps, g.steps - skipped);
    plane_limit = source_plane(count - 1, 0) + Walk::kSourceReach + 1;
    first = 0;
    if constexpr (!TileType::kPaddingMode) {
      plane_limit = min(plane_limit, g.source.depth);
      first = min(max(-source.plane, 0) / Walk::kReads, count + Walk::kLag);
    }
    stop = max((plane_limit - source.plane + Walk::kReads - 1) / Walk::kReads, first);
  }

  __device__ __forceinline__ int source_plane(int step, int read) const {
    return source.plane + step * Walk::kReads + read;
  }

  // Whether this plane of a step, from `first` on, is a real one.
  __device__ __forceinline__ bool reads(int step, int read) const {
    if constexpr (Walk::kReads == 1) return step < stop;
    const int plane = source_plane(step, read);
    return plane < plane_limit && (TileType::kPaddingMode || plane >= 0);
  }
};

// A load that is issued one step early does not cover the latency of DRAM, and a second window would
// cost registers. So this many further steps are on their way to the L2 cache.
constexpr int kPrefetchSteps = 2;

// The source windows of a walk. Each is loaded one step before it is used.
template <typename TileType, typename T>
struct Reader {
  using Walk = typename TileType::Walk;
  using Window = typename TileType::template SourceWindow<T>;

  const typename Window::Inside inside;
  const T* corner;                         // of the first window of the step that was fetched last
  const T* volume;                         // With a padding mode, loads start from here,
  const typename Window::Sources sources;  // and add these. Without one, both are compiled away.
  Window windows[Walk::kReads];

  __device__ __forceinline__ Reader(const T* source, unsigned channel, const Walker<TileType>& walker,
                                    const Geometry& g)
      : inside(walker.source, g.source), sources(walker.source, g.source, g.padding_mode) {
    volume = source + g.source.offset(walker.image, channel, {});
    const int plane = walker.source_plane(walker.first, 0);
    corner =
        source + g.source.offset(walker.image, channel, {plane, walker.source.row, walker.source.column});
#pragma unroll
    for (int read = 0; read < Walk::kReads; ++read) {
      fetch(walker, walker.first, read, g);
#pragma unroll
      for (int ahead = 1; ahead < kPrefetchSteps; ++ahead) prefetch(walker, walker.first, ahead, read, g);
    }
  }

  __device__ __forceinline__ void fetch(const Walker<TileType>& walker, int step, int read,
                                        const Geometry& g) {
    if (!Walk::uses(read)) return;
    if constexpr (TileType::kPaddingMode) {
      const int plane = source_of(walker.source_plane(step, read), g.source.depth, g.padding_mode);
      windows[read].gather(walker.reads(step, read), volume + Int64{plane} * g.source.plane_stride, sources);
    } else {
      const T* plane = corner + Int64{read} * g.source.plane_stride;
      windows[read].load(plane, g.source, inside.only_if(walker.reads(step, read)));
    }
    prefetch(walker, step, kPrefetchSteps, read, g);
  }

  __device__ __forceinline__ void prefetch(const Walker<TileType>& walker, int step, int ahead, int read,
                                           const Geometry& g) const {
    const T* plane = corner + Int64{ahead * Walk::kReads + read} * g.source.plane_stride;
    const bool exists =
        !TileType::kPaddingMode || within(walker.source_plane(step + ahead, read), g.source.depth);
    Window::prefetch(plane, g.source,
                     inside.only_if(Walk::uses(read) && walker.reads(step + ahead, read) && exists));
  }
};
