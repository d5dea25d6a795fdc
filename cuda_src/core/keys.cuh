// Keys: a value's rank and its position as one unique number, and how a block selects among them.
// The best key is the largest, so equal values come out lowest position first.
#pragma once

#include "core/group.cuh"

namespace cuops {

// Word is u32 or u64. No key of an element is all zeros, so that stands for none.
template <class Word>
struct alignas(2 * sizeof(Word)) Key {
  Word tag, rank;

  static CUOPS_INLINE Key of(Word rank, Word position) { return {Word(~position), rank}; }
  CUOPS_INLINE Word position() const { return ~tag; }

  CUOPS_INLINE bool operator<(const Key& other) const {
    if constexpr (sizeof(Word) == 4) return (u64(rank) << 32 | tag) < (u64(other.rank) << 32 | other.tag);
    else return (rank < other.rank) | ((rank == other.rank) & (tag < other.tag));
  }

  // Byte `digit` of the number, counted from the least significant.
  CUOPS_INLINE u32 byte(u32 digit) const { return u32((digit < sizeof(Word) ? tag : rank) >> digit % sizeof(Word) * 8) & 255; }

  CUOPS_INLINE Key with_byte(u32 digit, u32 value) const {
    const Word bits = Word(value) << digit % sizeof(Word) * 8;
    return digit < sizeof(Word) ? Key{tag | bits, rank} : Key{tag, rank | bits};
  }
};

// NaN is the largest value, except that LargestNumber puts it last. The two zeros tie.
enum class Order { Largest, Smallest, LargestNumber };

// A rank fills a word from the top.
template <class T, class Word>
struct RankBits {
  static constexpr int spare = 8 * (sizeof(Word) - sizeof(T));
  static constexpr Word sign = Word(1) << (8 * sizeof(Word) - 1), unit = Word(1) << spare, all = Word(0) - unit;
  static constexpr Word infinite =
      Word(is_same<T, float16> ? 0x7c00 : is_same<T, bfloat16> ? 0x7f80 : sizeof(T) == 4 ? 0x7f800000 : 0x7ffull << 52) << spare;
  // A float's rank is its size away from that of zero. The numbers reach one end of the word, so NaNs of both signs wrap
  // around into what is left.
  template <Order By> static constexpr Word zero = By == Order::Largest ? infinite : all - infinite;
};

// Made from the bits alone, so that a GPU tells subnormals apart too.
template <class Word, Order By, class T>
CUOPS_INLINE Word rank_of(T value) {
  using Bits = RankBits<T, Word>;
  constexpr Word flip = By == Order::Smallest ? Bits::all : 0;
  if constexpr (is_same<T, boolean>) {
    return (value.bits ? Bits::sign : 0) ^ flip;
  } else if constexpr (is_integer<T>) {
    return Word(Word(value) << Bits::spare) ^ (is_signed<T> ? Bits::sign : 0) ^ flip;
  } else {
    constexpr Word zero = Bits::template zero<By>, past_numbers = Bits::infinite + Bits::unit;
    const Word bits = Word(bit_cast<BitsOf<T>>(value)) << Bits::spare, number = bits & Bits::sign ? Bits::sign - bits : bits;
    const Word rank = By == Order::Smallest ? zero - number : zero + number;
    return By == Order::Largest ? lesser<Word>(rank, zero + past_numbers) : greater<Word>(rank, zero - past_numbers);
  }
}

// The value of a rank, of which there is just one but for NaN and zero. A rank past the numbers gives NaN.
template <class T, Order By, class Word>
CUOPS_INLINE T value_of_rank(Word rank) {
  using Bits = RankBits<T, Word>;
  constexpr Word flip = By == Order::Smallest ? Bits::all : 0;
  if constexpr (is_same<T, boolean>) {
    return {u8((rank ^ flip) != 0)};
  } else if constexpr (is_integer<T>) {
    return T((rank ^ flip ^ (is_signed<T> ? Bits::sign : 0)) >> Bits::spare);
  } else {
    const Word number = By == Order::Smallest ? Bits::template zero<By> - rank : rank - Bits::template zero<By>;
    return bit_cast<T>(BitsOf<T>((number & Bits::sign ? Bits::sign - number : number) >> Bits::spare));
  }
}

// Radix selection, a byte at a time. When it is done, just the wanted keys are admitted.
template <class Word>
struct Selection {
  Key<Word> prefix, mask;
  // How many of the keys that match the prefix are wanted; 0 once all of them are.
  Word undecided;

  static CUOPS_INLINE Selection of(Word wanted) { return {{0, 0}, {0, 0}, wanted}; }
  CUOPS_INLINE Key<Word> masked(Key<Word> key) const { return {key.tag & mask.tag, key.rank & mask.rank}; }
  CUOPS_INLINE bool admits(Key<Word> key) const { return !(masked(key) < prefix); }
  CUOPS_INLINE bool matches(Key<Word> key) const { return (masked(key).tag == prefix.tag) & (masked(key).rank == prefix.rank); }

  // Takes the counts of the matching keys by this byte. Every thread of the block gets the result.
  template <int BlockSize, class Count>
  CUOPS_INLINE Selection narrowed(Block<BlockSize> block, u32 digit, const Count* counts) const {
    // A thread has a stretch of bins, from the top down. A CPU's one thread passes over sixteen at a time.
    constexpr int each = (256 + BlockSize - 1) / BlockSize, part = least<each, 16>;
    CUOPS_SHARED Selection next;
    const int top = 255 - int(block.rank()) * each;
    Word parts[each / part] = {}, total = 0;
    CUOPS_UNROLL
    for (int index = 0; index < each / part; ++index) {
      CUOPS_UNROLL
      for (int step = 1; step <= part; ++step) parts[index] += BlockSize <= 256 || top >= 0 ? counts[top - (index + 1) * part + step] : 0;
      total += parts[index];
    }
    const Word before = Group<BlockSize>{block}.sum_before(total);
    if (before < undecided && undecided <= before + total) {
      Word left = undecided - before;
      int bin = top;
      for (int index = 0; index + 1 < each / part && parts[index] < left; ++index, bin -= part) left -= parts[index];
      for (; counts[bin] < left; --bin) left -= counts[bin];
      next = {prefix.with_byte(digit, bin), mask.with_byte(digit, 255), counts[bin] == left ? 0 : left};
    }
    block.sync();
    const Selection found = next;
    block.sync();
    return found;
  }
};

// Moves the `wanted` best of `count` keys in shared memory to the front, in no order, and returns
// a key that only those reach. `cursor`, in shared memory too, ends as `wanted`.
template <int BlockSize, class Word>
CUOPS_INLINE Key<Word> keep_best(Block<BlockSize> block, Key<Word>* keys, u32 count, u32 wanted, u32* cursor) {
  CUOPS_SHARED u32 counts[256];
  auto selection = Selection<Word>::of(wanted);
  if constexpr (lines_are_simd) {
    // One pass finds the bits that all keys share. In a row with ties, those spare most of the rounds.
    Key<Word> differing{0, 0};
    for (u32 at = 0; at < count; ++at) differing = {differing.tag | (keys[at].tag ^ keys[0].tag), differing.rank | (keys[at].rank ^ keys[0].rank)};
    selection.mask = {Word(~differing.tag), Word(~differing.rank)};
    selection.prefix = selection.masked(keys[0]);
  }
  for (u32 digit = sizeof(Key<Word>) - 1; selection.undecided; --digit) {
    if (lines_are_simd && selection.mask.byte(digit) == 255) continue;
    for (u32 bin = block.rank(); bin < 256; bin += BlockSize) counts[bin] = 0;
    block.sync();
    if (block.rank() == 0) *cursor = 0;
    for (u32 at = block.rank(); at < count; at += BlockSize) {
      if (selection.matches(keys[at])) shared_add(counts + keys[at].byte(digit), 1);
    }
    block.sync();
    selection = selection.narrowed(block, digit, counts);
  }
  // No key moves past where it was read from, so one barrier a round is enough.
  for (u32 first = 0; first < count; first += BlockSize) {
    const u32 at = first + block.rank();
    const Key<Word> key = keys[lesser(at, count - 1)];
    block.sync();
    if (at < count && selection.admits(key)) keys[shared_add(cursor, 1)] = key;
  }
  block.sync();
  return selection.prefix;
}

}  // namespace cuops
