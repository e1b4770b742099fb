// Conversions between double and the 16-bit formats.
//
// Within one binade (the values from 2^e up to 2^(e+1)) a format's values are evenly spaced, and their bit
// patterns are consecutive integers. So rounding is counting steps. Subnormals continue the spacing of the
// lowest binade down to zero.
#include <cstdint>

#include "abi.h"

namespace emulator {
namespace {

constexpr unsigned kSignBit = 0x8000;
constexpr unsigned kQuietNan = 0x7fff;
constexpr int kDoubleFractionBits = 52, kDoubleBias = 1023;

struct Format {
  int fraction_bits;

  int bias() const { return (kSignBit >> (fraction_bits + 1)) - 1; }
  int lowest_exponent() const { return 1 - bias(); }
  unsigned infinity() const { return kSignBit - (1u << fraction_bits); }
};

double power_of_two(int exponent) {
  return __builtin_bit_cast(double, uint64_t(exponent + kDoubleBias) << kDoubleFractionBits);
}

int exponent_of(double magnitude) {
  return int(__builtin_bit_cast(uint64_t, magnitude) >> kDoubleFractionBits) - kDoubleBias;
}

unsigned round_magnitude(double magnitude, Format format) {
  int exponent = exponent_of(magnitude);
  if (exponent > format.bias()) return format.infinity();
  if (exponent < format.lowest_exponent()) exponent = format.lowest_exponent();
  // Scaling is exact, and rint rounds ties to even. Rounding up may carry into the next binade or infinity.
  const unsigned steps = __builtin_rint(magnitude * power_of_two(format.fraction_bits - exponent));
  return ((exponent - format.lowest_exponent()) << format.fraction_bits) + steps;
}

float widen_magnitude(unsigned bits, Format format) {
  if (bits >= format.infinity()) return bits == format.infinity() ? __builtin_inff() : __builtin_nanf("");
  const int exponent_field = bits >> format.fraction_bits;
  const int binade = exponent_field == 0 ? 0 : exponent_field - 1;
  const unsigned steps = bits - (binade << format.fraction_bits);
  return steps * power_of_two(format.lowest_exponent() + binade - format.fraction_bits);
}

}  // namespace

EMULATOR_EXPORT unsigned short emulator_round16(double value, int fraction_bits) {
  if (__builtin_isnan(value)) return kQuietNan;
  return (__builtin_signbit(value) ? kSignBit : 0) | round_magnitude(__builtin_fabs(value), {fraction_bits});
}

EMULATOR_EXPORT float emulator_widen16(unsigned short bits, int fraction_bits) {
  const float magnitude = widen_magnitude(bits & ~kSignBit, {fraction_bits});
  return bits & kSignBit ? -magnitude : magnitude;
}

}  // namespace emulator
