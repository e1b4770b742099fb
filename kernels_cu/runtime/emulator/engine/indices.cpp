// A local array has no bounds that the checker could know, so the compiler tests its indices. It does the
// same for shared arrays, where the checker gives a better report, and rightly accepts `tile[0][i]` for a
// flat `i`. The compiler names only the array's type, so the two are told apart by their shapes.
#include "indices.h"

#include <cstdlib>
#include <cstring>

#include "fault.h"
#include "shared_memory.h"

namespace emulator {
namespace {

// A stray access that goes no further than this cannot get past the guards of a stack.
constexpr long long kNearbyBytes = 128 * 1024;

// Whether a type's name, such as "float [8][33]", ends in the shape that `extents` describes.
bool has_shape(const char* type, const size_t* extents) {
  for (; (type = strchr(type, '[')) != nullptr; ++extents) {
    if (extents[1] == 0) return false;
    ++type;
    // g++ writes a star for some sizes that come from templates.
    if (*type != '*' && strtoull(type, nullptr, 10) != extents[0] / extents[1]) return false;
    // clang repeats the type after "aka".
    if (const char* end = strchr(type, ']'); end != nullptr && end[1] != '[') return extents[2] == 0;
  }
  return false;
}

bool may_be_near_shared_array(const char* type, long long index) {
  for (size_t slot = 1; const SharedArray* array = shared_array_in(slot); ++slot) {
    for (const size_t* extents = array->extents; extents[1] != 0; ++extents) {
      const long long reach = kNearbyBytes / extents[1];
      if (has_shape(type, extents) && index > -reach && index < reach) return true;
    }
  }
  return false;
}

}  // namespace

void report_bad_index(const Subscript& subscript, uintptr_t index_bits) {
  const int bits = 1 << (subscript.index->info >> 1);
  const int unused = bits < 64 && (subscript.index->info & 1) ? 64 - bits : 0;
  const long long index = static_cast<long long>(index_bits << unused) >> unused;
  if (may_be_near_shared_array(subscript.array->name(), index)) return;
  fail_here("out-of-bounds access",
            text("uses index %lld in an array of type %s", index, subscript.array->name()));
}

}  // namespace emulator
