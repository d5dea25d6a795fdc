// The GPU platform.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "platform/types.cuh"

#define CUOPS_INLINE __device__ __forceinline__
#define CUOPS_OUTLINED CUOPS_INLINE
#define CUOPS_SHARED __shared__
// Only a CPU keeps anything between lines.
#define CUOPS_PER_THREAD
// Arrays indexed in a loop stay in registers only if the loop is unrolled.
#define CUOPS_UNROLL _Pragma("unroll")
#define CUOPS_EACH_ELEMENT CUOPS_UNROLL
#define CUOPS_KEEP_LOOP _Pragma("unroll 1")
#define CUOPS_LONG_SIMD_LOOP CUOPS_UNROLL
// NVRTC has no offsetof.
#if defined(__CUDACC_RTC__)
#define CUOPS_OFFSET_OF(Record, member) __INTADDR__(&((Record*)0)->member)
#else
#define CUOPS_OFFSET_OF(Record, member) __builtin_offsetof(Record, member)
#endif

#define CUOPS_KERNEL(name, Kernel)                                                                   \
  extern "C" __global__ void __launch_bounds__(Kernel::block_size, cuops::resident_blocks<Kernel>)   \
      name(const __grid_constant__ Kernel::Args args) {                                              \
    Kernel::run(args, cuops::Block<Kernel::block_size>{blockIdx.x});                                 \
  }

namespace cuops {

// The threads of a one-dimensional block, as a group.
template <int Size>
struct Block {
  static constexpr int size = Size;
  u32 index;
  CUOPS_INLINE u32 rank() const { return threadIdx.x; }
  CUOPS_INLINE void sync() const { __syncthreads(); }
};

// What one load or store instruction moves. Each must be aligned to its size.
constexpr int widest_word = 16;
template <int Bytes> struct WordOf;
template <> struct WordOf<1> { using type = u8; };
template <> struct WordOf<2> { using type = u16; };
template <> struct WordOf<4> { using type = u32; };
template <> struct WordOf<8> { using type = uint2; };
template <> struct WordOf<16> { using type = uint4; };

template <int Bytes>
CUOPS_INLINE void load_word(void* registers, const char* memory) {
  using Word = typename WordOf<Bytes>::type;
  const Word word = *reinterpret_cast<const Word*>(memory);
  memcpy(registers, &word, Bytes);
}

template <int Bytes>
CUOPS_INLINE void store_word(char* memory, const void* registers) {
  using Word = typename WordOf<Bytes>::type;
  Word word;
  memcpy(&word, registers, Bytes);
  *reinterpret_cast<Word*>(memory) = word;
}

template <class To, class From>
CUOPS_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) <= sizeof(From), "bit_cast would read past its source");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// A thread takes the elements of a line one by one, so a branch skips work for each.
constexpr bool lines_are_simd = false;

// Marks a test that skips the work on a whole line.
CUOPS_INLINE bool skips_line(bool test) { return test; }
CUOPS_INLINE i64 in_register(i64 value) { return value; }

// A bool in a line.
using Flag = bool;
CUOPS_INLINE bool truth(bool held) { return held; }

// A register holds one element of any width, so bytes stay as they are.
template <class Byte> struct Widened { using type = Byte; };

template <class Byte, int N>
CUOPS_INLINE void widen(Byte (&to)[N], const Byte (&from)[N]) {
  CUOPS_UNROLL
  for (int k = 0; k < N; ++k) to[k] = from[k];
}

// Other warps hide the latency of a scattered read.
constexpr bool looks_ahead = false;

template <int Bytes = 1>
CUOPS_INLINE void prefetch(const char*) {}

// Told so, the compiler need not find out on each load whether it is in shared memory.
CUOPS_INLINE const char* global_memory_at(i64 address) { return static_cast<const char*>(__cvta_global_to_generic(address)); }

CUOPS_INLINE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
CUOPS_INLINE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }

// A conversion to or from 16 bits turns every NaN into the positive one.
constexpr bool casts_keep_signs = false;

CUOPS_INLINE float to_float(float16 x) { return __half2float(__ushort_as_half(x.bits)); }
CUOPS_INLINE float to_float(bfloat16 x) { return __uint_as_float(u32(x.bits) << 16); }
CUOPS_INLINE void from_float(float16& to, float x) { to.bits = __half_as_ushort(__float2half_rn(x)); }
CUOPS_INLINE void from_float(bfloat16& to, float x) { to.bits = __bfloat16_as_ushort(__float2bfloat16_rn(x)); }

// One instruction rounds and packs two values.
CUOPS_INLINE u32 pack_pair(float16, float low, float high) { return bit_cast<u32>(__floats2half2_rn(low, high)); }
CUOPS_INLINE u32 pack_pair(bfloat16, float low, float high) { return bit_cast<u32>(__floats2bfloat162_rn(low, high)); }

template <class Half, int N>
CUOPS_INLINE void to_floats(float (&to)[N], const Half (&from)[N]) {
  CUOPS_UNROLL
  for (int k = 0; k < N; ++k) to[k] = to_float(from[k]);
}

// The upper of a pair needs only a mask. Taken by itself, it is moved down and up again.
template <int N>
CUOPS_INLINE void to_floats(float (&to)[N], const bfloat16 (&from)[N]) {
  CUOPS_UNROLL
  for (int k = 0; k + 1 < N; k += 2) {
    u32 pair;
    memcpy(&pair, &from[k], sizeof(pair));
    to[k] = __uint_as_float(pair << 16), to[k + 1] = __uint_as_float(pair & 0xffff0000);
  }
  if constexpr (N % 2 == 1) to[N - 1] = to_float(from[N - 1]);
}

template <class Half, int N>
CUOPS_INLINE void from_floats(Half (&to)[N], const float (&from)[N]) {
  CUOPS_UNROLL
  for (int k = 0; k + 1 < N; k += 2) {
    const u32 pair = pack_pair(Half{}, from[k], from[k + 1]);
    memcpy(&to[k], &pair, sizeof(pair));
  }
  if constexpr (N % 2 == 1) from_float(to[N - 1], from[N - 1]);
}

}  // namespace cuops

#include "platform/cuda_math.cuh"
