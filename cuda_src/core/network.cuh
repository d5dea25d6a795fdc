// A bitonic network, which sorts keys in registers, best first. What it costs does not depend on the keys.
#pragma once

#include "core/keys.cuh"

namespace cuops {

// The keys of N rows side by side, which a CPU makes SIMD of. A key is a Word, and a Tag that breaks ties between those.
template <class Word, class Tag, int N>
struct KeyLine {
  Line<Tag, N> tags;
  Line<Word, N> words;

  CUOPS_INLINE void set(int k, Word word, Tag tag) { words.at[k] = word, tags.at[k] = tag; }
  CUOPS_INLINE Tag tag(int k) const { return tags.at[k]; }

  CUOPS_INLINE bool is_below(const KeyLine& other, int k) const {
    return (words.at[k] < other.words.at[k]) | ((words.at[k] == other.words.at[k]) & (tags.at[k] < other.tags.at[k]));
  }

  CUOPS_INLINE void keep(const KeyLine& other, bool better) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const bool takes = is_below(other, k) == better;
      set(k, takes ? other.words.at[k] : words.at[k], takes ? other.tags.at[k] : tags.at[k]);
    }
  }

  CUOPS_INLINE void put_before(KeyLine& other) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const bool swaps = is_below(other, k);
      const Word word = (words.at[k] ^ other.words.at[k]) & (Word(0) - swaps);
      const Tag tag = (tags.at[k] ^ other.tags.at[k]) & (Tag(0) - swaps);
      set(k, words.at[k] ^ word, tags.at[k] ^ tag);
      other.set(k, other.words.at[k] ^ word, other.tags.at[k] ^ tag);
    }
  }
};

// Keys whose tag is the low half of the word.
template <class Word, int N>
struct KeyLine<Word, void, N> {
  Line<Word, N> words;

  CUOPS_INLINE void keep(const KeyLine& other, bool better) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const Word a = words.at[k], b = other.words.at[k];
      if constexpr (sizeof(Word) == 4) words.at[k] = better ? greater(a, b) : lesser(a, b);
      else words.at[k] = (a < b) == better ? b : a;
    }
  }

  CUOPS_INLINE void put_before(KeyLine& other) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const Word a = words.at[k], b = other.words.at[k];
      words.at[k] = a < b ? b : a;
      other.words.at[k] = a < b ? a : b;
    }
  }
};

// A run of keys lies in `Lanes` neighbouring threads, Items in each. Both are powers of two.
template <class Keys, int Items, int Lanes, int BlockSize>
struct Network {
  using Held = Keys[Items];

  Block<BlockSize> block;
  // Shared memory for every thread's keys, if a run is wider than a warp.
  Keys* shared = nullptr;

  // A CPU leaves out the keys from `count` on, which must be the worst, and in order.
  CUOPS_INLINE void sort(Held& keys, u32 count) const {
    const int used = steps_over<Items>(count);
    CUOPS_UNROLL
    for (int half = 1; half < used; half *= 2) {
      // Mirror images are compared first, so that every run is sorted the same way round.
      step_in_thread(keys, half, 2 * half - 1, used);
      CUOPS_UNROLL
      for (int gap = half / 2; gap > 0; gap /= 2) step_in_thread(keys, gap, gap, used);
    }
    CUOPS_KEEP_LOOP
    for (u32 half = 1; half < Lanes; half *= 2) {
      step_across<true>(keys, keys, 2 * half - 1, !(block.rank() & half));
      sort_bitonic(keys, half);
    }
  }

  // Keeps the better half of two sorted runs. The other one is `others` of the threads `apart` from these.
  CUOPS_INLINE void merge(Held& keys, const Held& others, u32 apart = 0) const {
    step_across<true>(keys, others, apart | (Lanes - 1), true);
    sort_bitonic(keys, Lanes);
  }

 private:
  static CUOPS_INLINE void step_in_thread(Held& keys, int gap, int flip, int used) {
    CUOPS_UNROLL
    for (int pair = 0; pair < (lines_are_simd ? lesser(Items, used + gap) : Items) / 2; ++pair) {
      const int low = 2 * pair - (pair & (gap - 1));
      if ((low ^ flip) < used) keys[low].put_before(keys[low ^ flip]);
    }
  }

  template <bool Mirrors>
  CUOPS_INLINE void step_across(Held& keys, const Held& offered, u32 flip, bool better) const {
    constexpr int mirror = Mirrors ? Items - 1 : 0;
    if (Lanes > warp_size && flip >= warp_size) {
      CUOPS_UNROLL
      for (int u = 0; u < Items; ++u) shared[u * BlockSize + block.rank()] = offered[u];
      block.sync();
      CUOPS_UNROLL
      for (int u = 0; u < Items; ++u) keys[u].keep(shared[(u ^ mirror) * BlockSize + (block.rank() ^ flip)], better);
      block.sync();
    } else if (warp_size == 1 || (Lanes == 1 && flip == 0)) {
      CUOPS_UNROLL
      for (int u = 0; u < Items; ++u) keys[u].keep(offered[u ^ mirror], better);
    } else {
      Held received;
      CUOPS_UNROLL
      for (int u = 0; u < Items; ++u) received[u] = shuffle_xor(offered[u ^ mirror], flip);
      CUOPS_UNROLL
      for (int u = 0; u < Items; ++u) keys[u].keep(received[u], better);
    }
  }

  CUOPS_INLINE void sort_bitonic(Held& keys, u32 lanes) const {
    CUOPS_KEEP_LOOP
    for (u32 gap = lanes / 2; gap > 0; gap /= 2) step_across<false>(keys, keys, gap, !(block.rank() & gap));
    CUOPS_UNROLL
    for (int gap = Items / 2; gap > 0; gap /= 2) step_in_thread(keys, gap, gap, Items);
  }
};

// Sorts up to `Most` keys in shared memory, best first. The array must have room for that many, and for one a thread.
template <int Most, int BlockSize, class Word>
CUOPS_INLINE void sort_keys(Block<BlockSize> block, Key<Word>* keys, u32 count) {
  using Keys = KeyLine<u64, Either<sizeof(Word) == 4, void, u64>, 1>;
  constexpr int lanes = least<Most, BlockSize>, items = Most / lanes;
  Keys held[items];
  block.sync();
  CUOPS_UNROLL
  for (int u = 0; u < steps_over<items>(count); ++u) {
    const u32 at = u * BlockSize + block.rank();
    held[u] = bit_cast<Keys>(at < count ? keys[at] : Key<Word>{0, 0});
  }
  block.sync();
  if (block.rank() < greater(lanes, warp_size) || lanes > warp_size) {
    Network<Keys, items, lanes, BlockSize>{block, reinterpret_cast<Keys*>(keys)}.sort(held, count);
  }
  CUOPS_UNROLL
  for (int u = 0; u < steps_over<items>(count); ++u) keys[block.rank() * items + u] = bit_cast<Key<Word>>(held[u]);
  block.sync();
}

}  // namespace cuops
