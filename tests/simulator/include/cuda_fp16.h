// The part of CUDA's header that cuops uses, on the compiler's own half type.
#pragma once

struct __half { unsigned short bits; };
struct alignas(4) __half2 { __half x, y; };

SIM_INLINE __half __ushort_as_half(unsigned short bits) { return {bits}; }
SIM_INLINE unsigned short __half_as_ushort(__half x) { return x.bits; }
// The hardware has one NaN, which is positive.
SIM_INLINE float __half2float(__half x) {
  return (x.bits & 0x7fff) > 0x7c00 ? sim_bits<float>(0x7fffffffu) : float(sim_bits<_Float16>(x.bits));
}
SIM_INLINE __half __float2half_rn(float x) { return x != x ? __half{0x7fff} : sim_bits<__half>(_Float16(x)); }
SIM_INLINE __half2 __floats2half2_rn(float low, float high) { return {__float2half_rn(low), __float2half_rn(high)}; }
