// Shuffles, votes and atomics on a GPU. Every thread of the warp must reach a shuffle.
#pragma once

namespace cuops {

constexpr int warp_size = 32;

template <class T, class Shuffle>
CUOPS_INLINE T shuffle_words(T value, Shuffle shuffle) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  CUOPS_UNROLL
  for (u32& word : words) word = shuffle(word);
  memcpy(&value, words, sizeof(T));
  return value;
}

template <class T>
CUOPS_INLINE T shuffle_xor(T value, int flip) {
  return shuffle_words(value, [&](u32 word) CUOPS_LAMBDA { return __shfl_xor_sync(~0u, word, flip); });
}

// The place of the lowest bit that is set. There must be one.
CUOPS_INLINE u32 lowest_bit(u32 bits) { return __ffs(int(bits)) - 1; }

CUOPS_INLINE u32 count_bits(u32 bits) { return __popc(bits); }

// Hides that a number is narrow, or the compiler widens or tests it anew at each use.
CUOPS_INLINE u32 as_word(u32 number) {
  asm("" : "+r"(number));
  return number;
}

// Hides how an address in global memory was summed, or the compiler adds its terms anew to each index.
CUOPS_INLINE char* as_one_address(char* address) {
  return const_cast<char*>(global_memory_at(i64(u64(as_word(u32(u64(address) >> 32))) << 32 | as_word(u32(u64(address))))));
}

// Byte `place` of a word, from the least significant.
CUOPS_INLINE u32 byte_of(u32 word, u32 place) { return __byte_perm(word, 0, 0x4440 | place); }
CUOPS_INLINE u32 byte_of(u64 word, u32 place) { return __byte_perm(u32(word), u32(word >> 32), place) & 255; }

// The warp's lanes that hold the same byte as this one. By votes, as the match instruction takes a round for each value.
CUOPS_INLINE u32 lanes_with_byte(u32 byte) {
  u32 lanes = ~0u;
  CUOPS_UNROLL
  for (u32 bit = 1; bit < 256; bit *= 2) {
    const u32 is_set = as_word(byte & bit);
    const u32 votes = __ballot_sync(~0u, is_set);
    lanes &= is_set ? votes : ~votes;
  }
  return lanes;
}

CUOPS_INLINE void sync_warp() { __syncwarp(); }
CUOPS_INLINE bool sync_block_any(bool vote) { return __syncthreads_or(vote); }

// Both return the old value. `shared_add` is for memory that only this block sees.
template <class T> CUOPS_INLINE T atomic_add(T* address, T value) { return atomicAdd(address, value); }
CUOPS_INLINE u32 shared_add(u32* address, u32 value) { return atomicAdd(address, value); }
CUOPS_INLINE void shared_or(u32* address, u32 bits) { atomicOr(address, bits); }

// The steps of a loop over a thread's array: all of them, as only a fixed count keeps it in registers.
template <int Most> CUOPS_INLINE constexpr int steps_over(u64) { return Most; }

}  // namespace cuops
