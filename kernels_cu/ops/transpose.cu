// Transpose a batch of matrices, (batch, rows, columns) -> (batch, columns, rows), through shared memory.
//
// A block reads one tile along the source's rows and writes it along the destination's, so both sides
// are coalesced. In global memory a tile is a set of *runs* of neighbouring elements. A tile that spans a
// narrow matrix is a single run on that side, which is how 3 channels or 9 taps still move 16 bytes at a
// time:
//
//     source: one run      shared, in the source's order      destination: three runs
//     a0 b0 c0                                                a0 a1 a2 a3 . . .
//     a1 b1 c1       ->    a0 b0 c0 a1 b1 c1 a2 ...     ->    b0 b1 b2 b3 . . .
//     a2 b2 c2                                                c0 c1 c2 c3 . . .
//
// Only an element's size is compiled in. All threads take the same branch on the width of an access.
#include "axes.cuh"

constexpr int kThreads = 256;
constexpr int kTileBytes = 16384;
constexpr int kWidest = 16;  // bytes in one access

struct Matrices {
  long long batch, rows, columns;
};

struct TransposeTiling {
  Divisor rows, columns;        // of a tile
  Divisor down, across;         // tiles in a matrix
  Divisor read_run, write_run;  // elements in a run of a whole tile
  unsigned matrices;            // in a tile: more than one only if they are whole
  unsigned read_bytes, write_bytes;
  unsigned swizzle_shift, swizzle_step, swizzle_mask;
};

template <int kBytes>
struct alignas(kBytes) Bits {
  unsigned words[kBytes / 4];
};
template <>
struct alignas(2) Bits<2> {
  unsigned short half;
};

// The part of a tile that lies inside the array, on one side.
struct Runs {
  Divisor whole;  // the length of a run before the matrix's edge cuts it
  unsigned count, length;
  long long first, stride;

  // Whether the tile's element number `index`, in this side's order, exists, and where.
  __device__ __forceinline__ bool find(unsigned index, long long& offset) const {
    const unsigned along = peel(index, whole);
    offset = first + index * stride + along;
    return index < count && along < length;
  }
};

// The bytes that stay together in shared memory: a bank's word, or a wider element.
template <int kSize>
constexpr int kPiece = kSize < 4 ? 4 : kSize;

// Where a byte of the tile is kept. The 32 banks hold a line of 128 bytes, and each line is permuted.
// One term parts the lanes that store the same piece of neighbouring vectors. The other, which the
// host fits to the tile's width, parts the lanes that read down a column. A wide tile then has no
// conflicts. In a narrow one a warp spans columns unevenly, and a load may take two or three turns.
template <int kSize>
__device__ __forceinline__ unsigned swizzle(unsigned byte, const TransposeTiling& t) {
  const unsigned for_stores = (byte / 128 * kPiece<kSize>) % kWidest;
  const unsigned for_loads = ((byte >> t.swizzle_shift) * t.swizzle_step) & t.swizzle_mask;
  return byte ^ for_stores ^ for_loads;
}

template <int kSize, int kBytes>
__device__ __forceinline__ void load_tile(const Bits<kSize>* source, const Runs& runs,
                                          const TransposeTiling& t, unsigned char* tile) {
  if constexpr (kBytes > kSize) {
    if (t.read_bytes < kBytes) return load_tile<kSize, kBytes / 2>(source, runs, t, tile);
  }
  constexpr int kStep = kBytes < kPiece<kSize> ? kBytes : kPiece<kSize>;
  constexpr int kInFlight = kBytes == kWidest ? 4 : 8;  // loads issued before the first is waited for
  const unsigned end = runs.count * runs.whole.value * kSize;
#pragma unroll 1
  for (unsigned start = threadIdx.x * kBytes; start < end; start += kInFlight * kThreads * kBytes) {
    Bits<kBytes> vectors[kInFlight] = {};
    bool exists[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      long long offset;
      exists[i] = runs.find((start + i * kThreads * kBytes) / kSize, offset);
      if (exists[i]) vectors[i] = *reinterpret_cast<const Bits<kBytes>*>(source + offset);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!exists[i]) continue;
      Bits<kStep> pieces[kBytes / kStep];
      memcpy(pieces, &vectors[i], kBytes);
      const unsigned place = swizzle<kSize>(start + i * kThreads * kBytes, t);
#pragma unroll
      for (int j = 0; j < kBytes / kStep; ++j) {
        *reinterpret_cast<Bits<kStep>*>(tile + (place ^ (j * kStep))) = pieces[j];
      }
    }
  }
}

// The kCount elements that follow one another in the destination, from the tile's number `index` on.
template <int kSize, int kCount>
__device__ __forceinline__ void gather(const unsigned char* tile, const TransposeTiling& t, unsigned index,
                                       Bits<kSize>* elements) {
  const auto read = [&](unsigned byte) {
    return *reinterpret_cast<const Bits<kSize>*>(tile + swizzle<kSize>(byte, t));
  };
  const unsigned pitch = t.columns.value * kSize, area = t.rows.value * pitch;
  const unsigned row = peel(index, t.rows), column = peel(index, t.columns);
  unsigned matrix = index * area, at = row * pitch + column * kSize;
  if (t.rows.value % kCount == 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) elements[i] = read(matrix + at + i * pitch);
    return;
  }
  // A vector may run from the foot of one column to the head of the next, or into the next matrix.
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    elements[i] = read(matrix + at);
    const bool is_last = at == area - kSize;
    at += pitch;
    at -= at >= area ? area - kSize : 0;
    at = is_last ? 0 : at;
    matrix += is_last ? area : 0;
  }
}

template <int kSize, int kBytes>
__device__ __forceinline__ void store_tile(const unsigned char* tile, const Runs& runs,
                                           const TransposeTiling& t, Bits<kSize>* destination) {
  if constexpr (kBytes > kSize) {
    if (t.write_bytes < kBytes) return store_tile<kSize, kBytes / 2>(tile, runs, t, destination);
  }
  constexpr int kCount = kBytes / kSize;
  const unsigned end = runs.count * runs.whole.value;
#pragma unroll 2
  for (unsigned index = threadIdx.x * kCount; index < end; index += kThreads * kCount) {
    long long offset;
    if (!runs.find(index, offset)) continue;
    Bits<kSize> elements[kCount];
    gather<kSize, kCount>(tile, t, index, elements);
    Bits<kBytes> vector;
    memcpy(&vector, elements, kBytes);
    *reinterpret_cast<Bits<kBytes>*>(destination + offset) = vector;
  }
}

__device__ __forceinline__ unsigned at_most(unsigned limit, long long left) {
  return left < limit ? static_cast<unsigned>(left) : limit;
}

template <int kSize>
__global__ void __launch_bounds__(kThreads)
    transpose(const void* source, void* destination, Matrices m, TransposeTiling t) {
  __shared__ __align__(16) unsigned char tile[kTileBytes];

  // Neighbouring blocks go along the matrix's short side, so that together they cover whole rows of it.
  unsigned block = blockIdx.x;
  const bool down_first = t.down.value < t.across.value;
  const unsigned fast = peel(block, down_first ? t.down : t.across);
  const unsigned slow = peel(block, down_first ? t.across : t.down);
  const long long row = static_cast<long long>(down_first ? fast : slow) * t.rows.value;
  const long long column = static_cast<long long>(down_first ? slow : fast) * t.columns.value;
  const long long matrix = static_cast<long long>(block) * t.matrices;

  const unsigned rows = at_most(t.rows.value, m.rows - row);
  const unsigned columns = at_most(t.columns.value, m.columns - column);
  const unsigned elements = at_most(t.matrices, m.batch - matrix) * rows * columns;
  const long long origin = matrix * m.rows * m.columns;
  const bool reads_one_run = t.across.value == 1, writes_one_run = t.down.value == 1;
  const Runs reads = {t.read_run, reads_one_run ? 1 : rows, reads_one_run ? elements : columns,
                      origin + row * m.columns + column, m.columns};
  const Runs writes = {t.write_run, writes_one_run ? 1 : columns, writes_one_run ? elements : rows,
                       origin + column * m.rows + row, m.rows};

  load_tile<kSize, kWidest>(static_cast<const Bits<kSize>*>(source), reads, t, tile);
  __syncthreads();  // A thread writes out elements that others brought in.
  store_tile<kSize, kWidest>(tile, writes, t, static_cast<Bits<kSize>*>(destination));
}
