// Conversions between float and the 16-bit floats on a CPU. All round to nearest, ties to even.
#pragma once

namespace cuops {

constexpr bool casts_keep_signs = true;

CUOPS_INLINE float to_float(bfloat16 x) { return bit_cast<float>(u32(x.bits) << 16); }

CUOPS_INLINE void from_float(bfloat16& to, float x) {
  const u32 bits = bit_cast<u32>(x);
  const u32 rounded = bits + 0x7fff + (bits >> 16 & 1);
  to.bits = u16((x != x ? bits | 0x400000 : rounded) >> 16);
}

#if defined(__F16C__)

// Newer versions of Clang have dropped the builtins that widen, and GCC 12 does not vectorise the conversion.
#if __has_builtin(__builtin_ia32_vcvtph2ps)

CUOPS_INLINE float to_float(float16 x) {
  return __builtin_ia32_vcvtph2ps(VectorOf<short, 8>::type{short(x.bits)})[0];
}

CUOPS_INLINE VectorOf<float, 8>::type eight_floats(const float16* from) {
  return __builtin_ia32_vcvtph2ps256(*reinterpret_cast<const VectorOf<short, 8>::type*>(from));
}

#else

CUOPS_INLINE float to_float(float16 x) { return bit_cast<_Float16>(x); }

CUOPS_INLINE VectorOf<float, 8>::type eight_floats(const float16* from) {
  return __builtin_convertvector(*reinterpret_cast<const VectorOf<_Float16, 8>::type*>(from), VectorOf<float, 8>::type);
}

#endif

CUOPS_INLINE void from_float(float16& to, float x) {
  to.bits = u16(__builtin_ia32_vcvtps2ph(VectorOf<float, 4>::type{x}, 0)[0]);
}

#else

CUOPS_INLINE float to_float(float16 x) {
  const u32 magnitude = x.bits & 0x7fff;
  const u32 normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
  const u32 subnormal = bit_cast<u32>(float(i32(magnitude)) * 0x1p-24f);
  return bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | u32(x.bits & 0x8000) << 16);
}

CUOPS_INLINE void from_float(float16& to, float x) {
  const u32 bits = bit_cast<u32>(x), magnitude = bits & 0x7fffffff;
  const u32 normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats just above 0.5 are spaced like subnormal halves, so the addition does the rounding.
  const u32 subnormal = bit_cast<u32>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<u32>(0.5f);
  const u32 beyond = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  const u32 rounded = magnitude >= 143u << 23 ? beyond : magnitude < 113u << 23 ? subnormal : normal;
  to.bits = u16(rounded | (bits >> 16 & 0x8000));
}

#endif

template <class Half, int N>
CUOPS_INLINE void to_floats(float (&to)[N], const Half (&from)[N]) {
#if defined(__F16C__)
  // Compilers do not vectorise a loop of the scalar conversion.
  if constexpr (__is_same(Half, float16) && N % 8 == 0) {
    for (int k = 0; k < N; k += 8) *reinterpret_cast<VectorOf<float, 8>::type*>(to + k) = eight_floats(from + k);
    return;
  }
#endif
  for (int k = 0; k < N; ++k) to[k] = to_float(from[k]);
}

template <class Half, int N>
CUOPS_INLINE void from_floats(Half (&to)[N], const float (&from)[N]) {
#if defined(__F16C__)
  if constexpr (__is_same(Half, float16) && N % 8 == 0) {
    for (int k = 0; k < N; k += 8) {
      *reinterpret_cast<VectorOf<short, 8>::type*>(to + k) =
          __builtin_ia32_vcvtps2ph256(*reinterpret_cast<const VectorOf<float, 8>::type*>(from + k), 0);
    }
    return;
  }
#endif
  for (int k = 0; k < N; ++k) from_float(to[k], from[k]);
}

}  // namespace cuops
