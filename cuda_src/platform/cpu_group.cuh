// A CPU's groups have one thread, so only atomics between blocks do any work.
#pragma once

namespace cuops {

constexpr int warp_size = 1;

template <class T> CUOPS_INLINE T shuffle_xor(T value, int) { return value; }
CUOPS_INLINE u32 lowest_bit(u32 bits) { return __builtin_ctz(bits); }
CUOPS_INLINE u32 count_bits(u32 bits) { return __builtin_popcount(bits); }
CUOPS_INLINE u32 as_word(u32 number) { return number; }
CUOPS_INLINE char* as_one_address(char* address) { return address; }
template <class Word> CUOPS_INLINE u32 byte_of(Word word, u32 place) { return u32(word >> 8 * place) & 255; }
CUOPS_INLINE u32 lanes_with_byte(u32) { return 1; }
CUOPS_INLINE void sync_warp() {}
CUOPS_INLINE bool sync_block_any(bool vote) { return vote; }

template <class T>
CUOPS_INLINE T atomic_add(T* address, T value) {
  T old, sum;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do sum = old + value;
  while (!__atomic_compare_exchange(address, &old, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}

CUOPS_INLINE u32 shared_add(u32* address, u32 value) { return (*address += value) - value; }
CUOPS_INLINE void shared_or(u32* address, u32 bits) { *address |= bits; }

// The steps of a loop over a thread's array: it lies on the stack, so only those that are needed.
template <int Most> CUOPS_INLINE int steps_over(u64 needed) { return int(needed); }

}  // namespace cuops
