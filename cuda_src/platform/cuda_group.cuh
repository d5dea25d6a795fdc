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

// Of the warp's lanes that hold the same byte as this one: how many come before it, and how many there are.
struct Peers { u32 earlier, count; };

// By votes, as in CUB: the match instruction takes a round for each distinct value.
CUOPS_INLINE Peers peers_by_byte(u32 byte) {
  u32 lanes = ~0u;
  CUOPS_UNROLL
  for (u32 bit = 1; bit < 256; bit *= 2) {
    u32 own = byte & bit;
    // Hides that this is one bit, or the compiler tests it in two ways, with twice the instructions.
    asm("" : "+r"(own));
    const u32 votes = __ballot_sync(~0u, own);
    lanes &= own ? votes : ~votes;
  }
  return {u32(__popc(lanes & ((1u << threadIdx.x % warp_size) - 1))), u32(__popc(lanes))};
}

CUOPS_INLINE void sync_warp() { __syncwarp(); }
CUOPS_INLINE bool sync_block_any(bool vote) { return __syncthreads_or(vote); }

// Both return the old value. `shared_add` is for memory that only this block sees.
template <class T> CUOPS_INLINE T atomic_add(T* address, T value) { return atomicAdd(address, value); }
CUOPS_INLINE u32 shared_add(u32* address, u32 value) { return atomicAdd(address, value); }

// The steps of a loop over a thread's array: all of them, as only a fixed count keeps it in registers.
template <int Most> CUOPS_INLINE constexpr int steps_over(u64) { return Most; }

}  // namespace cuops
