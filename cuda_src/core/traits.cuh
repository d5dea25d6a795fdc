// The few type traits that kernels need. <cuda/std/type_traits> would add a second to each compile.
#pragma once

#include "platform/platform.cuh"

namespace cuops {

template <class... Types> struct List {};

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T, class... Choices> constexpr bool is_one_of = (is_same<T, Choices> || ...);

template <bool First, class A, class B> struct Choose { using type = A; };
template <class A, class B> struct Choose<false, A, B> { using type = B; };
template <bool First, class A, class B> using Either = typename Choose<First, A, B>::type;

template <class T> constexpr bool is_bool = is_same<T, bool>;
template <class T> constexpr bool is_half = is_one_of<T, float16, bfloat16>;
template <class T> constexpr bool is_float = is_one_of<T, float, double>;
template <class T> constexpr bool is_complex = is_one_of<T, complex64, complex128>;
template <class T> constexpr bool is_signed = is_one_of<T, i8, i16, i32, i64>;
template <class T> constexpr bool is_unsigned = is_one_of<T, u8, u16, u32, u64>;
template <class T> constexpr bool is_integer = is_signed<T> || is_unsigned<T>;

// The type that values stored as T are computed in.
template <class T> using Computed = Either<is_half<T>, float, Either<is_same<T, boolean>, bool, T>>;

// True of functors that only move values: they get them as stored, and so keep every bit.
template <class Functor> constexpr bool moves_bits = false;

// True of functors that must see the sign of a NaN, and have it stored, through any cast.
template <class Functor> constexpr bool keeps_signs = moves_bits<Functor>;

// True of a functor with a cheap case on these operands, which it names by `takes_shortcut` and `shortcut`.
template <class Functor, class... Operands> constexpr bool has_shortcut = false;

// True of a functor whose `line_shortcut` takes the elements of whole lines, and says whether it gave the results.
template <class Functor, class... Operands> constexpr bool has_line_shortcut = false;

// True of a functor whose results of type T come from its `in_simd`, which takes the elements of whole lines.
template <class Functor, class T> constexpr bool calls_simd_library = false;

// One result of such a functor, with the bits that it has in a line.
template <class Functor, class T, class... In>
CUOPS_INLINE T one_in_simd(const In (&... in)[1]) {
  T out[1];
  Functor::in_simd(out, in...);
  return out[0];
}

// True of a functor that takes whole lines: its inputs', and then its outputs'.
template <class Functor> constexpr bool works_on_lines = false;

// Integers are computed in this type, where overflow wraps. Narrower ones would be promoted to int.
template <class T> using Wrapping = Either<sizeof(T) == 8, u64, u32>;

template <class T> constexpr T highest = T(~u64(0) >> (64 - 8 * sizeof(T) + is_signed<T>));
template <class T> constexpr T lowest = is_signed<T> ? T(-i64(highest<T>) - 1) : T(0);

// The unsigned integer that holds the bits of a float of any width.
template <class T> using BitsOf = Either<sizeof(T) == 2, u16, Wrapping<T>>;

template <class T> constexpr BitsOf<T> sign_mask = BitsOf<T>(1) << (8 * sizeof(T) - 1);

template <int A, int B> constexpr int least = A < B ? A : B;

}  // namespace cuops
