// The part of CUDA's header that cuops uses.
#pragma once

struct __nv_bfloat16 { unsigned short bits; };
struct alignas(4) __nv_bfloat162 { __nv_bfloat16 x, y; };

SIM_INLINE unsigned short __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }

SIM_INLINE __nv_bfloat16 __float2bfloat16_rn(float x) {
  if (x != x) return {0x7fff};
  const unsigned kept = sim_bits<unsigned>(x) >> 16, dropped = sim_bits<unsigned>(x) & 0xffff;
  return {static_cast<unsigned short>(kept + (dropped > 0x8000 || (dropped == 0x8000 && kept % 2)))};
}

SIM_INLINE __nv_bfloat162 __floats2bfloat162_rn(float low, float high) {
  return {__float2bfloat16_rn(low), __float2bfloat16_rn(high)};
}
