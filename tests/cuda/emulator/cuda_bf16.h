#pragma once

#include <cuda_runtime.h>

#include <cmath>

struct __nv_bfloat16 {
  unsigned short bits;
};

struct __nv_bfloat162_raw {
  unsigned short x, y;
};

// Rounds to nearest, ties to even.
inline __nv_bfloat16 __float2bfloat16(float value) {
  if (std::isnan(value)) return {0x7fff};
  const auto bits = std::bit_cast<unsigned>(value);
  return {static_cast<unsigned short>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

inline __nv_bfloat162_raw __floats2bfloat162_rn(float x, float y) {
  return {__float2bfloat16(x).bits, __float2bfloat16(y).bits};
}

inline float __bfloat162float(__nv_bfloat16 value) {
  return __uint_as_float(unsigned{value.bits} << 16);
}

inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 value) {
  return value.bits;
}
