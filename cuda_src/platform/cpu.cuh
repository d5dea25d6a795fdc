// The CPU platform, for GCC and Clang: a block is one thread, and lines become SIMD registers.
// It includes no standard header, which keeps a build to a fraction of a second.
#pragma once

#include "platform/types.cuh"

#define CUOPS_INLINE inline __attribute__((always_inline))
// For long code that a kernel may use many times, and should compile once.
#define CUOPS_OUTLINED inline __attribute__((noinline, noclone, flatten))
// Shared memory is the stack, so declare it in the function that outlives its uses.
#define CUOPS_SHARED
// For a static variable of which each thread has its own.
#define CUOPS_PER_THREAD __thread
// Loops stay whole for the vectoriser.
#define CUOPS_UNROLL
// For a loop over a line. GCC would unroll a short one whole before it tries to vectorise it, which often fails then.
#define CUOPS_EACH_ELEMENT _Pragma("GCC unroll 4")
// For a loop that is rarely taken, or is long to compile.
#define CUOPS_KEEP_LOOP _Pragma("GCC unroll 1")
// For such a loop over a line. Clang would take the pragma above to forbid SIMD too.
#if defined(__clang__)
#define CUOPS_LONG_SIMD_LOOP _Pragma("clang loop vectorize(enable) unroll(disable)")
#else
#define CUOPS_LONG_SIMD_LOOP CUOPS_KEEP_LOOP
#endif
#define CUOPS_OFFSET_OF(Record, member) __builtin_offsetof(Record, member)

namespace cuops {

template <int Size>
struct Block {
  static_assert(Size == 1, "a CPU block is one thread");
  static constexpr int size = Size;
  u64 index;
  CUOPS_INLINE u32 rank() const { return 0; }
  CUOPS_INLINE void sync() const {}
};

#if defined(__AVX__)
constexpr int widest_word = 32;
#else
constexpr int widest_word = 16;
#endif

template <class T, int N>
struct VectorOf { typedef T type __attribute__((vector_size(N * sizeof(T)), aligned(1), may_alias)); };

// A vector type, because GCC may split a memcpy in halves that a whole load then has to wait for.
template <int Bytes>
CUOPS_INLINE void copy_word(void* to, const void* from) {
  if constexpr (Bytes < 16) {
    __builtin_memcpy(to, from, Bytes);
  } else {
    using Word = typename VectorOf<u32, Bytes / 4>::type;
    *static_cast<Word*>(to) = *static_cast<const Word*>(from);
  }
}

template <int Bytes>
CUOPS_INLINE void load_word(void* registers, const char* memory) { copy_word<Bytes>(registers, memory); }

template <int Bytes>
CUOPS_INLINE void store_word(char* memory, const void* registers) { copy_word<Bytes>(memory, registers); }

template <class To, class From>
CUOPS_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) <= sizeof(From), "bit_cast would read past its source");
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

// SIMD computes both sides of a branch, so only a whole line can skip the costly one.
constexpr bool lines_are_simd = true;

// For a test that skips the work on a whole line. It must stay a branch: GCC 12.2 would vectorise the
// loop over lines with masked loads, and it reads those from the wrong address.
CUOPS_INLINE bool skips_line(bool test) {
  if (!__builtin_constant_p(test)) asm volatile("");
  return test;
}

// It keeps a chain of dependent loads out of SIMD, whose gathers are slower, and keeps a choice from becoming a branch.
CUOPS_INLINE i64 in_register(i64 value) {
  asm("" : "+r"(value));
  return value;
}

// A bool in a line. GCC 12 makes no SIMD of a choice by one, unless it is read as a byte.
CUOPS_INLINE bool truth(const bool& held) { return reinterpret_cast<const u8&>(held) != 0; }
// A bool that one loop over a line leaves for another. Eight bytes beside eight doubles would keep both from SIMD.
using Flag = u32;
CUOPS_INLINE bool truth(Flag held) { return held != 0; }

// GCC sizes a loop's vectors by its narrowest type. Beside bytes, it would write doubles in halves of a register, which
// a whole load then has to wait for. So bytes are widened first, to these.
template <class Byte> struct Widened { using type = u32; };
template <> struct Widened<i8> { using type = i32; };

template <class Byte, int N>
CUOPS_INLINE void widen(typename Widened<Byte>::type (&to)[N], const Byte (&from)[N]) {
  constexpr bool is_signed = Byte(-1) < 0;
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (N % 8 == 0) {
    for (int k = 0; k < N; k += 8) {
      const auto bytes = bit_cast<VectorOf<char, 16>::type>(VectorOf<u64, 2>::type{bit_cast<u64>(reinterpret_cast<const u8(&)[8]>(from[k]))});
      const auto words = is_signed ? __builtin_ia32_pmovsxbd256(bytes) : __builtin_ia32_pmovzxbd256(bytes);
      copy_word<32>(to + k, &words);
    }
    return;
  }
#endif
  CUOPS_EACH_ELEMENT
  for (int k = 0; k < N; ++k) to[k] = is_signed ? from[k] : reinterpret_cast<const u8&>(from[k]);
}

// A core has no other threads to hide a scattered read behind, so kernels name those that are soon to come.
constexpr bool looks_ahead = true;

template <int Bytes = 1>
CUOPS_INLINE void prefetch(const char* first) {
  for (int offset = 0; offset < Bytes; offset += 64) __builtin_prefetch(first + offset);
  // Bytes that are not aligned reach into one more cache line.
  if constexpr (Bytes > 1) __builtin_prefetch(first + Bytes - 1);
}

CUOPS_INLINE const char* global_memory_at(i64 address) { return reinterpret_cast<const char*>(address); }

CUOPS_INLINE u32 multiply_high(u32 a, u32 b) { return u32(u64(a) * b >> 32); }
CUOPS_INLINE u64 multiply_high(u64 a, u64 b) { return u64(static_cast<unsigned __int128>(a) * b >> 64); }

}  // namespace cuops

#include "platform/cpu_half.cuh"
#include "platform/cpu_launch.cuh"
#include "platform/cpu_math.cuh"
