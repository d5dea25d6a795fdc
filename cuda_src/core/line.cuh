// Line<T, N>: N neighbouring elements in registers, moved with the widest words their address allows.
#pragma once

#include "core/traits.cuh"

namespace cuops {

template <class T, int N>
struct Line {
  T at[N];
  // Leaves the elements as they are: compilers do not always drop the zeroing of a long line.
  CUOPS_INLINE Line() {}
};

// Says that an address is Skew bytes past a multiple of Modulus, a power of two.
template <int Modulus, int Skew = 0>
struct Aligned {
  // The widest word that starts `Done` bytes further on and is no longer than `Left`.
  template <int Done, int Left, int Width = least<Modulus, widest_word>>
  static CUOPS_INLINE constexpr int word() {
    if constexpr (Width <= Left && (Skew + Done) % Width == 0) return Width;
    else return word<Done, Left, Width / 2>();
  }

  // What is known of each element of a line that is aligned like this.
  template <class T>
  using Element = Aligned<least<sizeof(T), Skew == 0 ? Modulus : Skew & -Skew>>;
};

template <class Alignment, int Done = 0, class Value>
CUOPS_INLINE void load_into(Value& value, const char* address) {
  if constexpr (Done < sizeof(Value)) {
    constexpr int width = Alignment::template word<Done, sizeof(Value) - Done>();
    load_word<width>(reinterpret_cast<char*>(&value) + Done, address + Done);
    load_into<Alignment, Done + width>(value, address);
  }
}

template <class Value, class Alignment>
CUOPS_INLINE Value load(const char* address) {
  Value value;
  load_into<Alignment>(value, address);
  return value;
}

template <class Alignment, int Done = 0, class Value>
CUOPS_INLINE void store(char* address, const Value& value) {
  if constexpr (Done < sizeof(Value)) {
    constexpr int width = Alignment::template word<Done, sizeof(Value) - Done>();
    store_word<width>(address + Done, reinterpret_cast<const char*>(&value) + Done);
    store<Alignment, Done + width>(address, value);
  }
}

// Lines are filled in place and passed by reference: a CPU stalls on a copy made in smaller pieces.
template <class T, int N>
CUOPS_INLINE void fill(Line<T, N>& line, T value) {
  CUOPS_UNROLL
  for (int k = 0; k < N; ++k) line.at[k] = value;
}

template <class T, int N>
CUOPS_INLINE void reverse_into(Line<T, N>& line, const Line<T, N>& from) {
  CUOPS_UNROLL
  for (int k = 0; k < N; ++k) line.at[k] = from.at[N - 1 - k];
}

}  // namespace cuops
