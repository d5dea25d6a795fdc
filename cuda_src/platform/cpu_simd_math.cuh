// glibc's vector maths library, which the host has loaded if it defines CUOPS_LIBMVEC.
//
// Its versions for each width round differently, so only the 256-bit ones are called, and a short line is padded.
// A compiler could find them by itself, but would not under a condition, and would mix in the scalar functions.
#pragma once

namespace cuops::math::simd {

#if defined(CUOPS_LIBMVEC) && defined(__AVX2__)
constexpr bool exists = true;
#else
constexpr bool exists = false;
#endif

template <class T> struct Register { typedef T type __attribute__((vector_size(32))); };
using Floats = Register<float>::type;
using Doubles = Register<double>::type;

#define CUOPS_SIMD_1(name)                                      \
  Floats name(Floats) noexcept __asm__("_ZGVdN8v_" #name "f");  \
  Doubles name(Doubles) noexcept __asm__("_ZGVdN4v_" #name);
#define CUOPS_SIMD_2(name)                                               \
  Floats name(Floats, Floats) noexcept __asm__("_ZGVdN8vv_" #name "f");  \
  Doubles name(Doubles, Doubles) noexcept __asm__("_ZGVdN4vv_" #name);

CUOPS_SIMD_1(acos) CUOPS_SIMD_1(acosh) CUOPS_SIMD_1(asin) CUOPS_SIMD_1(asinh) CUOPS_SIMD_1(atan) CUOPS_SIMD_1(atanh)
CUOPS_SIMD_1(cosh) CUOPS_SIMD_1(erf) CUOPS_SIMD_1(erfc) CUOPS_SIMD_1(exp) CUOPS_SIMD_1(exp2) CUOPS_SIMD_1(expm1)
CUOPS_SIMD_1(log) CUOPS_SIMD_1(log10) CUOPS_SIMD_1(log1p) CUOPS_SIMD_1(log2) CUOPS_SIMD_1(sinh) CUOPS_SIMD_1(tan)
CUOPS_SIMD_1(tanh) CUOPS_SIMD_2(atan2) CUOPS_SIMD_2(hypot) CUOPS_SIMD_2(pow)

namespace unbounded { CUOPS_SIMD_1(cos) CUOPS_SIMD_1(sin) }

#undef CUOPS_SIMD_1
#undef CUOPS_SIMD_2

// The library's may exceed 1 by an ulp, which would make acos(cos(x)) NaN.
template <class V> CUOPS_INLINE V within_one(V x) { return x > 1 ? V{} + 1 : x < -1 ? V{} - 1 : x; }
template <class V> CUOPS_INLINE V cos(V x) { return within_one(unbounded::cos(x)); }
template <class V> CUOPS_INLINE V sin(V x) { return within_one(unbounded::sin(x)); }

template <class T, int N>
CUOPS_INLINE typename Register<T>::type part_of(const T (&line)[N], int first) {
  constexpr int lanes = 32 / sizeof(T);
  typename Register<T>::type part;
  if constexpr (N % lanes == 0) copy_word<32>(&part, line + first);
  else for (int k = 0; k < lanes; ++k) part[k] = line[first + k < N ? first + k : N - 1];
  return part;
}

// `function` takes and returns registers.
template <class Function, class T, int N, class... In>
CUOPS_INLINE void apply(Function function, T (&out)[N], const In (&... in)[N]) {
  constexpr int lanes = 32 / sizeof(T);
  for (int first = 0; first < N; first += lanes) {
    const auto part = function(part_of(in, first)...);
    if constexpr (N % lanes == 0) copy_word<32>(out + first, &part);
    else for (int k = 0; k < lanes && first + k < N; ++k) out[first + k] = part[k];
  }
}

}  // namespace cuops::math::simd

// Gives a functor the library's function on arrays of elements, as `in_simd(out, in...)`.
#define CUOPS_IN_SIMD(function)                                                           \
  template <class... Lines>                                                               \
  static CUOPS_INLINE void in_simd(Lines&... lines) {                                     \
    math::simd::apply([](auto... parts) { return math::simd::function(parts...); }, lines...); \
  }
