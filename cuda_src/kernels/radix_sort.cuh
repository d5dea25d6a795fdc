// A stable radix sort of each row, a byte of the rank at a time from the lowest, that can also give the positions.
//
// Rows that fit a block's tile are sorted on chip in one launch. Longer rows are cut into chunks, and each byte takes
// three launches: one counts each chunk's digits, one sums the counts along the chunks, and one moves the keys. Few
// chunks need no launch for the sums, and rows of one chunk are counted once for all bytes.
// No block waits for another.
#pragma once

#include "core/indexing.cuh"
#include "core/keys.cuh"
#include "core/operand.cuh"

namespace cuops {

constexpr u32 radix_digits = 256;

// A key's bits in a whole register, which spares the compiler from widening them again at each use.
template <class T>
struct HeldKey {
  using Bits = Either<sizeof(T) == 1, u8, BitsOf<T>>;
  Wrapping<T> bits;

  static CUOPS_INLINE HeldKey of(T key) {
    if constexpr (sizeof(T) < 4) return {as_word(bit_cast<Bits>(key))};
    else return {bit_cast<Bits>(key)};
  }
  CUOPS_INLINE T value() const { return bit_cast<T>(Bits(bits)); }

  // `shift` counts the bits below the digit.
  template <Order By>
  CUOPS_INLINE u32 digit(u32 shift) const { return byte_of(rank_of<Wrapping<T>, By>(value()), shift / 8 + sizeof(bits) - sizeof(T)); }
};

// A key whose digit no other's exceeds. A GPU fills a tile up with it, as a stable pass leaves such keys last.
template <class T, Order By>
CUOPS_INLINE T last_key(u32 shift = 8 * sizeof(T) - 8) {
  constexpr auto all = RankBits<T, Wrapping<T>>::all;
  return value_of_rank<T, By>(shift == 8 * sizeof(T) - 8 ? all : all >> 1 & all);
}

// A tile's items, Items to a thread. Each warp has a run of them, which its lanes take in turn.
//
// Lanes with the same digit find each other by marking it in shared memory, or else by Votes. Those take seven times the
// instructions, but no longer where many lanes have one digit.
template <int BlockSize, int Items, bool Votes = true, class Word = u32>
struct RadixTile {
  static constexpr u32 size = BlockSize * Items, warps = BlockSize / warp_size;
  // A thread looks after this many neighbouring digits.
  static constexpr u32 digits_each = (radix_digits + BlockSize - 1) / BlockSize;

  // `other` first has the lanes that marked the digit, and then what `place` is to add to its places.
  struct alignas(2 * sizeof(Word)) Counter { Word count, other; };

  template <class Moved>
  union alignas(16) Shared {
    Counter counters[warps][radix_digits];
    Moved buffer[size];
  };

  Block<BlockSize> block;
  u32 count;

  CUOPS_INLINE u32 first_item() const { return block.rank() / warp_size * (Items * warp_size) + block.rank() % warp_size; }

  // `step` takes an item's number in the thread, and how far it is from the thread's first.
  template <class Step>
  CUOPS_INLINE void each(Step step) const {
    CUOPS_UNROLL
    for (int u = 0; u < steps_over<Items>(count); ++u) step(u, u * warp_size);
  }

  template <class Step>
  CUOPS_INLINE void each_existing(Step step) const {
    if (lines_are_simd || (block.rank() / warp_size + 1) * (Items * warp_size) <= count) return each(step);
    const int left = int(count - first_item());
    each([&](int u, int past) CUOPS_LAMBDA {
      if (past < left) step(u, past);
    });
  }

  template <class Alignment, class T>
  CUOPS_INLINE void load_items(HeldKey<T> (&items)[Items], const char* tile, T filler) const {
    const char* first = tile + first_item() * sizeof(T);
    if constexpr (!lines_are_simd) each([&](int u, int) CUOPS_LAMBDA { items[u] = HeldKey<T>::of(filler); });
    each_existing([&](int u, int past) CUOPS_LAMBDA { items[u] = HeldKey<T>::of(load<T, Alignment>(first + past * sizeof(T))); });
  }

  template <class Step>
  CUOPS_INLINE void each_digit(Step step) const {
    CUOPS_UNROLL
    for (u32 number = 0; number < digits_each; ++number) {
      if (radix_digits % BlockSize == 0 || block.rank() * digits_each + number < radix_digits) step(block.rank() * digits_each + number, number);
    }
  }

  // Finds each key's place in the sorted tile, and its target. `first_target` takes a digit and how many keys have it,
  // and says where those are to go.
  template <Order By, class T, class FirstTarget>
  CUOPS_INLINE void place(u32 (&places)[Items], HeldKey<Word> (&targets)[Items], const HeldKey<T> (&keys)[Items], u32 shift,
                          Counter (&counters)[warps][radix_digits], FirstTarget first_target) const {
    Counter* of_warp = counters[block.rank() / warp_size];
    const u32 lane = block.rank() % warp_size, lane_bit = 1u << lane, up_to_lane = lane_bit | (lane_bit - 1);
    CUOPS_UNROLL
    for (u32 turn = 0; turn < radix_digits / warp_size; ++turn) of_warp[turn * warp_size + lane] = {};
    u32 digits[Items];
    each([&](int u, int) CUOPS_LAMBDA { digits[u] = keys[u].template digit<By>(shift); });
    each([&](int u, int) CUOPS_LAMBDA {
      Counter& counter = of_warp[digits[u]];
      sync_warp();
      if constexpr (!Votes) shared_or(reinterpret_cast<u32*>(&counter.other), lane_bit), sync_warp();
      const Counter before = counter;
      const u32 lanes = Votes ? lanes_with_byte(digits[u]) : u32(before.other);
      places[u] = u32(before.count) + count_bits(lanes & up_to_lane);
      sync_warp();
      if (lanes <= up_to_lane) counter = {places[u], 0};
    });
    block.sync();
    u32 runs[digits_each] = {}, total = 0;
    each_digit([&](u32 digit, u32 number) CUOPS_LAMBDA {
      CUOPS_UNROLL
      for (u32 warp = 0; warp < warps; ++warp) runs[number] += u32(counters[warp][digit].count);
      total += runs[number];
    });
    // So far, places count from 1.
    u32 start = Group<BlockSize>{block}.sum_before(total) - 1;
    each_digit([&](u32 digit, u32 number) CUOPS_LAMBDA {
      const Word to_target = first_target(digit, runs[number]) - (start + 1);
      CUOPS_UNROLL
      for (u32 warp = 0; warp < warps; ++warp) {
        const u32 count = u32(counters[warp][digit].count);
        counters[warp][digit] = {start, to_target};
        start += count;
      }
    });
    block.sync();
    // In two rounds, as whole counters would take two registers for each key.
    each([&](int u, int) CUOPS_LAMBDA { places[u] += u32(of_warp[digits[u]].count); });
    sync_warp();
    each([&](int u, int) CUOPS_LAMBDA { targets[u] = {of_warp[digits[u]].other + places[u]}; });
    block.sync();
  }

  template <class T>
  CUOPS_INLINE void move(const u32 (&places)[Items], void* buffer, T (&values)[Items]) const {
    each([&](int u, int) CUOPS_LAMBDA { write(static_cast<char*>(buffer), places[u], values[u]); });
    block.sync();
    each([&](int u, int past) CUOPS_LAMBDA { values[u] = read<T>(static_cast<char*>(buffer) + first_item() * sizeof(T), past); });
    block.sync();
  }

  // Two words move as one.
  template <class A, class B>
  CUOPS_INLINE void move(const u32 (&places)[Items], void* buffer, A (&first)[Items], B (&second)[Items]) const {
    if constexpr (sizeof(A) + sizeof(B) == 8) {
      struct alignas(8) { A first; B second; } pairs[Items];
      each([&](int u, int) CUOPS_LAMBDA { pairs[u] = {first[u], second[u]}; });
      move(places, buffer, pairs);
      each([&](int u, int) CUOPS_LAMBDA { first[u] = pairs[u].first, second[u] = pairs[u].second; });
    } else {
      move(places, buffer, first);
      move(places, buffer, second);
    }
  }
};

struct RadixArgs {
  // The rows, the sorted keys, their positions, and the workspace.
  Slot slots[4];
  i64 row_stride;
  u64 rows, length;
};

// A block takes a row. `Position` is void if none are wanted.
template <class In, Order By, bool GivesKeys, class Position, int BlockSize, int Items, bool Votes>
struct SortOnChip {
  static constexpr int block_size = BlockSize;
  static constexpr bool has_positions = !is_same<Position, void>;
  using T = typename In::Stored;
  using Tile = RadixTile<BlockSize, Items, Votes>;

  struct Args {
    RadixArgs all;
    u32 passes;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    CUOPS_SHARED typename Tile::template Shared<Either<sizeof(T) == 8 || has_positions, u64, u32>> shared;
    const Tile tile{block, u32(args.all.length)};
    HeldKey<T> keys[Items];
    HeldKey<u32> no_targets[Items];
    u32 origins[Items], places[Items];
    tile.template load_items<typename In::ElementAlignment>(keys, args.all.slots[0].pointer + i64(block.index) * args.all.row_stride, last_key<T, By>());
    tile.each([&](int u, int past) CUOPS_LAMBDA { origins[u] = tile.first_item() + past; });
    CUOPS_KEEP_LOOP
    for (u32 pass = 0; pass < args.passes; ++pass) {
      tile.template place<By>(places, no_targets, keys, 8 * pass, shared.counters, [](u32, u32) CUOPS_LAMBDA { return 0; });
      if constexpr (has_positions) tile.move(places, shared.buffer, keys, origins);
      else tile.move(places, shared.buffer, keys);
    }
    const u64 first = block.index * args.all.length + tile.first_item();
    tile.each_existing([&](int u, int past) CUOPS_LAMBDA {
      if constexpr (GivesKeys) write(args.all.slots[1].pointer, first + past, keys[u].value());
      if constexpr (has_positions) write(args.all.slots[2].pointer, first + past, Position(origins[u]));
    });
  }
};

// Left to itself, the compiler takes so many registers for these keys that too few loads are in flight.
template <class In, Order By, int BlockSize, int Items>
constexpr int resident_blocks<SortOnChip<In, By, true, void, BlockSize, Items, false>> =
    sizeof(typename In::Stored) == 4 && BlockSize >= 128 ? 1024 / BlockSize : 0;

// Where a launch finds an array: so many bytes into a slot.
struct Located {
  u64 slot, offset;
};

struct RadixPass {
  RadixArgs all;
  u64 shift, chunk_length, are_summed;
  Divisor<u64> chunks;
  // The counts are a Word for each row, digit and chunk, in that order.
  Located counts, keys_from, keys_to, positions_from, positions_to;

  CUOPS_INLINE char* at(Located array) const { return all.slots[array.slot].pointer + array.offset; }
  CUOPS_INLINE u64 count_of(u64 row, u32 digit, u64 chunk) const { return (row * radix_digits + digit) * chunks.value + chunk; }
};

struct Chunk {
  u64 row, number, first;
  int length;

  CUOPS_INLINE Chunk(const RadixPass& pass, u64 index)
      : row(pass.chunks.divide(index)),
        number(index - row * pass.chunks.value),
        first(number * pass.chunk_length),
        length(int(lesser(pass.chunk_length, pass.all.length - first))) {}
};

// It counts so many Bytes from `shift` up. The counts of each follow those of the one before.
template <class In, Order By, class Word, int Bytes, int BlockSize, int Items>
struct CountDigits {
  static constexpr int block_size = BlockSize;
  using Args = RadixPass;
  using T = typename In::Stored;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    CUOPS_SHARED u32 counts[Bytes * radix_digits];
    const Chunk chunk(args, block.index);
    const char* in = args.at(args.keys_from) + i64(chunk.row) * args.all.row_stride + chunk.first * sizeof(T);
    for (u32 at = block.rank(); at < Bytes * radix_digits; at += BlockSize) counts[at] = 0;
    block.sync();
    for (int done = 0; done < chunk.length; done += BlockSize * Items) {
      const RadixTile<BlockSize, Items> tile{block, lesser<u32>(BlockSize * Items, chunk.length - done)};
      HeldKey<T> keys[Items];
      tile.template load_items<typename In::ElementAlignment>(keys, in + u64(done) * sizeof(T), T{});
      tile.each_existing([&](int u, int) CUOPS_LAMBDA {
        CUOPS_UNROLL
        for (int byte = 0; byte < Bytes; ++byte) {
          shared_add(counts + byte * radix_digits + keys[u].template digit<By>(Bytes > 1 ? 8 * byte : u32(args.shift)), 1);
        }
      });
    }
    block.sync();
    for (u32 at = block.rank(); at < Bytes * radix_digits; at += BlockSize) {
      write(args.at(args.counts), args.count_of(at / radix_digits * args.all.rows + chunk.row, at % radix_digits, chunk.number), Word(counts[at]));
    }
  }
};

// A warp turns one digit's counts into running sums.
template <class Word, int BlockSize>
struct SumCounts {
  static constexpr int block_size = BlockSize;
  using Args = RadixPass;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Group<warp_size, BlockSize> warp{block};
    char* counts = args.at(args.counts) + warp.template number<u64>() * args.chunks.value * sizeof(Word);
    const u64 each = (args.chunks.value + warp_size - 1) / warp_size;
    const u64 first = warp.lane() * each, end = lesser(first + each, args.chunks.value);
    Word sum = 0;
    for (u64 chunk = first; chunk < end; ++chunk) sum += read<Word>(counts, chunk);
    sum = warp.sum_before(sum);
    for (u64 chunk = first; chunk < end; ++chunk) write(counts, chunk, sum += read<Word>(counts, chunk));
  }
};

// Positions come from nowhere in the first pass. `Position` is the type that they are written in, or void.
template <class In, Order By, class Word, bool IsFirst, bool GivesKeys, class Position, int BlockSize, int Items, bool Votes>
struct MoveByDigit {
  static constexpr int block_size = BlockSize;
  using Args = RadixPass;
  using T = typename In::Stored;
  using Tile = RadixTile<BlockSize, Items, Votes, Word>;
  static constexpr bool has_positions = !is_same<Position, void>;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    CUOPS_SHARED typename Tile::template Shared<u64> shared;
    const Chunk chunk(args, block.index);
    const u64 row_start = chunk.row * args.all.length;
    const char* in = args.at(args.keys_from) + i64(chunk.row) * args.all.row_stride + chunk.first * sizeof(T);
    using Written = Either<has_positions, Position, Word>;
    char* keys_to = as_one_address(args.at(args.keys_to) + row_start * sizeof(T));
    char* positions_to = as_one_address(args.at(args.positions_to) + row_start * sizeof(Written));
    const Tile no_items{block, 0};
    const u32 shift = u32(args.shift);

    // Where each digit's next key goes.
    CUOPS_SHARED Word next[radix_digits];
    Word total = 0;
    no_items.each_digit([&](u32 digit, u32) CUOPS_LAMBDA {
      const char* counts = args.at(args.counts) + args.count_of(chunk.row, digit, 0) * sizeof(Word);
      Word first = total;
      if (args.are_summed) {
        first += chunk.number ? read<Word>(counts, chunk.number - 1) : 0;
        total += read<Word>(counts, args.chunks.value - 1);
      } else {
        CUOPS_KEEP_LOOP
        for (u32 other = 0; other < u32(args.chunks.value); ++other) {
          if (other == u32(chunk.number)) first = total;
          total += read<Word>(counts, other);
        }
      }
      next[digit] = first;
    });
    total = Group<BlockSize>{block}.sum_before(total);
    no_items.each_digit([&](u32 digit, u32) CUOPS_LAMBDA { next[digit] += total; });

    for (int done = 0; done < chunk.length; done += Tile::size) {
      const u64 first = chunk.first + done;
      const Tile tile{block, lesser<u32>(Tile::size, chunk.length - done)};
      HeldKey<T> keys[Items];
      HeldKey<Word> positions[Items], targets[Items];
      u32 places[Items];
      tile.template load_items<typename In::ElementAlignment>(keys, in + u64(done) * sizeof(T), last_key<T, By>(shift));
      if constexpr (IsFirst) {
        tile.each([&](int u, int past) CUOPS_LAMBDA { positions[u] = {Word(first) + tile.first_item() + past}; });
      } else if constexpr (has_positions) {
        tile.template load_items<Aligned<sizeof(Word)>>(positions, args.at(args.positions_from) + (row_start + first) * sizeof(Word), Word(0));
      }
      if constexpr (lines_are_simd) {
        // One thread takes the keys in order, and its cache gathers the stores.
        tile.each([&](int u, int) CUOPS_LAMBDA { places[u] = keys[u].template digit<By>(shift); });
        tile.each([&](int u, int) CUOPS_LAMBDA { targets[u] = {next[places[u]]++}; });
      } else {
        tile.template place<By>(places, targets, keys, shift, shared.counters, [&](u32 digit, u32 count) CUOPS_LAMBDA { return (next[digit] += count) - count; });
        // Neighbouring threads then write neighbouring keys.
        tile.move(places, shared.buffer, keys, targets);
        if constexpr (has_positions) tile.move(places, shared.buffer, positions);
      }
      tile.each_existing([&](int u, int) CUOPS_LAMBDA {
        if constexpr (GivesKeys) write(keys_to, targets[u].bits, keys[u].value());
        if constexpr (has_positions) write(positions_to, targets[u].bits, Written(positions[u].bits));
      });
    }
  }
};

}  // namespace cuops
