// Storage types, spelled out because NVRTC has no standard headers.
#pragma once

namespace cuops {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Any non-zero byte is true, as in NumPy; reading such a byte as a C++ bool is undefined.
struct boolean { u8 bits; };
struct float16 { u16 bits; };
struct bfloat16 { u16 bits; };

template <class T>
struct Complex {
  T re, im;
#if !defined(__CUDACC__)
  // GCC makes no SIMD of a loop that assigns a struct whole.
  Complex& operator=(const Complex& other) { return re = other.re, im = other.im, *this; }
#endif
};
using complex64 = Complex<float>;
using complex128 = Complex<double>;

}  // namespace cuops
