// A stable radix sort of each row, a byte of the rank at a time from the lowest, that can also give the positions.
//
// Rows that fit a block's tile are sorted on chip in one launch. A tile holds as many as fit, and a last pass by row
// number brings each row's keys together again. Longer rows are cut into chunks, and each byte takes three launches:
// one counts each chunk's digits, one sums the counts along the chunks, and one moves the keys. Few chunks
// need no launch for the sums. No block waits for another.
#pragma once

#include "core/indexing.cuh"
#include "core/keys.cuh"
#include "core/operand.cuh"

namespace cuops {

constexpr u32 radix_digits = 256;

// `shift` counts the bits below the digit.
template <Order By, class T>
CUOPS_INLINE u32 digit_of(T key, u32 shift) {
  using Word = Wrapping<T>;
  return u32(rank_of<Word, By>(key) >> (shift + 8 * (sizeof(Word) - sizeof(T)))) % radix_digits;
}

// An item past a tile's count has the last digit.
CUOPS_INLINE u32 or_last(u32 digit, bool exists) { return digit | (exists ? 0 : radix_digits - 1); }

// A tile's items, Items to a thread. Each warp has a run of them, which its lanes take in turn.
template <int BlockSize, int Items>
struct RadixTile {
  static constexpr u32 size = BlockSize * Items, warps = BlockSize / warp_size;
  // A thread looks after this many neighbouring digits.
  static constexpr u32 digits_each = (radix_digits + BlockSize - 1) / BlockSize;

  struct Shared {
    u32 counts[warps][radix_digits];
    u32 starts[radix_digits + 1];
  };

  Block<BlockSize> block;
  Shared& shared;
  u32 count;

  CUOPS_INLINE u32 item(int u) const { return (block.rank() / warp_size * Items + u) * warp_size + block.rank() % warp_size; }

  template <class Step>
  CUOPS_INLINE void each(Step step) const {
    CUOPS_UNROLL
    for (int u = 0; u < steps_over<Items>(count); ++u) step(u, item(u), lines_are_simd || item(u) < count);
  }

  template <class Step>
  CUOPS_INLINE void each_digit(Step step) const {
    CUOPS_UNROLL
    for (u32 own = 0; own < digits_each; ++own) {
      if (block.rank() * digits_each + own < radix_digits) step(block.rank() * digits_each + own, own);
    }
  }

  // Replaces each item's digit by its place in the sorted tile, and leaves each digit's first place in `starts`.
  // Items past the count must have the last digit.
  CUOPS_INLINE void place(u32 (&digits)[Items]) const {
    u32* counts = shared.counts[block.rank() / warp_size];
    for (u32 digit = block.rank() % warp_size; digit < radix_digits; digit += warp_size) counts[digit] = 0;
    sync_warp();
    each([&](int u, u32, bool) CUOPS_LAMBDA {
      const Peers peers = peers_by_byte(digits[u]);
      const u32 before = counts[digits[u]];
      sync_warp();
      if (peers.earlier == 0) counts[digits[u]] = before + peers.count;
      sync_warp();
      digits[u] |= (before + peers.earlier) << 8;
    });
    block.sync();
    u32 total = 0;
    each_digit([&](u32 digit, u32) CUOPS_LAMBDA {
      CUOPS_UNROLL
      for (u32 warp = 0; warp < warps; ++warp) total += shared.counts[warp][digit];
    });
    u32 start = Group<BlockSize>{block}.sum_before(total);
    each_digit([&](u32 digit, u32) CUOPS_LAMBDA {
      shared.starts[digit] = start;
      CUOPS_UNROLL
      for (u32 warp = 0; warp < warps; ++warp) {
        const u32 own = shared.counts[warp][digit];
        shared.counts[warp][digit] = start;
        start += own;
      }
    });
    if (block.rank() == 0) shared.starts[radix_digits] = count;
    block.sync();
    each([&](int u, u32, bool) CUOPS_LAMBDA { digits[u] = counts[digits[u] % radix_digits] + (digits[u] >> 8); });
  }

  template <class T>
  CUOPS_INLINE void move(T (&values)[Items], const u32 (&places)[Items], void* buffer) const {
    each([&](int u, u32, bool) CUOPS_LAMBDA { write(static_cast<char*>(buffer), places[u], values[u]); });
    block.sync();
    each([&](int u, u32 at, bool) CUOPS_LAMBDA { values[u] = read<T>(static_cast<char*>(buffer), at); });
    block.sync();
  }
};

struct RadixArgs {
  // The rows, the sorted keys, their positions, and the workspace.
  Slot slots[4];
  i64 row_stride;
  u64 rows, length;
};

// `Position` is void if none are wanted.
template <class In, Order By, bool GivesKeys, class Position, int BlockSize, int Items>
struct SortOnChip {
  static constexpr int block_size = BlockSize;
  using T = typename In::Stored;
  using Tile = RadixTile<BlockSize, Items>;

  struct Args {
    RadixArgs all;
    u32 passes, rows_in_tile;
    Divisor<u32> length;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    CUOPS_SHARED typename Tile::Shared shared;
    CUOPS_SHARED Either<sizeof(T) == 8, u64, u32> buffer[Tile::size];
    const u64 first_row = u64(block.index) * args.rows_in_tile;
    const u32 rows = u32(lesser<u64>(args.rows_in_tile, args.all.rows - first_row));
    const Tile tile{block, shared, rows * args.length.value};
    const char* in = args.all.slots[0].pointer + i64(first_row) * args.all.row_stride;

    T keys[Items];
    u32 origins[Items], places[Items];
    tile.each([&](int u, u32 at, bool exists) CUOPS_LAMBDA {
      const u32 own = exists ? at : 0, row = args.length.divide(own);
      keys[u] = load<T, typename In::ElementAlignment>(in + row * args.all.row_stride + (own - row * args.length.value) * sizeof(T));
      origins[u] = at;
    });
    for (u32 pass = 0; pass < args.passes + (rows > 1); ++pass) {
      if (pass < args.passes) {
        tile.each([&](int u, u32, bool exists) CUOPS_LAMBDA { places[u] = or_last(digit_of<By>(keys[u], 8 * pass), exists); });
      } else {
        tile.each([&](int u, u32, bool exists) CUOPS_LAMBDA { places[u] = exists ? args.length.divide(origins[u]) : radix_digits - 1; });
      }
      tile.place(places);
      tile.move(keys, places, buffer);
      if (!is_same<Position, void> || rows > 1) tile.move(origins, places, buffer);
    }
    tile.each([&](int u, u32 at, bool exists) CUOPS_LAMBDA {
      const u64 place = first_row * args.length.value + at;
      if (!exists) return;
      if constexpr (GivesKeys) write(args.all.slots[1].pointer, place, keys[u]);
      if constexpr (!is_same<Position, void>) {
        write(args.all.slots[2].pointer, place, Position(origins[u] - args.length.divide(at) * args.length.value));
      }
    });
  }
};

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
  u64 row, number, first, end;

  CUOPS_INLINE Chunk(const RadixPass& pass, u64 index)
      : row(pass.chunks.divide(index)),
        number(index - row * pass.chunks.value),
        first(number * pass.chunk_length),
        end(lesser(first + pass.chunk_length, pass.all.length)) {}
};

template <class In, Order By, class Word, int BlockSize, int Items>
struct CountDigits {
  static constexpr int block_size = BlockSize;
  using Args = RadixPass;
  using T = typename In::Stored;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    CUOPS_SHARED u32 counts[radix_digits];
    const Chunk chunk(args, block.index);
    const char* in = args.at(args.keys_from) + i64(chunk.row) * args.all.row_stride;
    for (u32 digit = block.rank(); digit < radix_digits; digit += BlockSize) counts[digit] = 0;
    block.sync();
    for (u64 first = chunk.first; first < chunk.end; first += BlockSize * Items) {
      const u32 count = u32(lesser<u64>(BlockSize * Items, chunk.end - first));
      const char* tile = in + first * sizeof(T);
      u32 digits[Items];
      CUOPS_UNROLL
      for (int u = 0; u < steps_over<Items>(count); ++u) {
        const u32 at = lines_are_simd ? u : lesser(u * BlockSize + block.rank(), count - 1);
        digits[u] = digit_of<By>(load<T, typename In::ElementAlignment>(tile + at * sizeof(T)), u32(args.shift));
      }
      CUOPS_UNROLL
      for (int u = 0; u < steps_over<Items>(count); ++u) {
        shared_add(counts + digits[u], u * BlockSize + block.rank() < count);
      }
    }
    block.sync();
    for (u32 digit = block.rank(); digit < radix_digits; digit += BlockSize) {
      write(args.at(args.counts), args.count_of(chunk.row, digit, chunk.number), Word(counts[digit]));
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
template <class In, Order By, class Word, bool IsFirst, bool GivesKeys, class Position, int BlockSize, int Items>
struct MoveByDigit {
  static constexpr int block_size = BlockSize;
  using Args = RadixPass;
  using T = typename In::Stored;
  using Tile = RadixTile<BlockSize, Items>;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    CUOPS_SHARED typename Tile::Shared shared;
    CUOPS_SHARED Either<sizeof(T) == 8, u64, Word> buffer[Tile::size];
    // What to add to a place in the sorted tile to get that in the row.
    CUOPS_SHARED Word shifts[radix_digits];
    const Chunk chunk(args, block.index);
    const u64 row_start = chunk.row * args.all.length;
    const char* in = args.at(args.keys_from) + i64(chunk.row) * args.all.row_stride;
    using Written = Either<is_same<Position, void>, Word, Position>;
    char *keys_to = args.at(args.keys_to) + row_start * sizeof(T), *positions_to = args.at(args.positions_to) + row_start * sizeof(Written);
    Tile tile{block, shared, 0};

    Word next[Tile::digits_each], total = 0;
    tile.each_digit([&](u32 digit, u32 own) CUOPS_LAMBDA {
      const char* counts = args.at(args.counts) + args.count_of(chunk.row, digit, 0) * sizeof(Word);
      next[own] = total;
      if (args.are_summed) {
        next[own] += chunk.number ? read<Word>(counts, chunk.number - 1) : 0;
        total += read<Word>(counts, args.chunks.value - 1);
      } else {
        for (u32 other = 0; other < u32(args.chunks.value); ++other) {
          if (other == u32(chunk.number)) next[own] = total;
          total += read<Word>(counts, other);
        }
      }
    });
    total = Group<BlockSize>{block}.sum_before(total);
    tile.each_digit([&](u32, u32 own) CUOPS_LAMBDA { next[own] += total; });

    for (u64 first = chunk.first; first < chunk.end; first += Tile::size) {
      tile.count = u32(lesser<u64>(Tile::size, chunk.end - first));
      T keys[Items];
      Word positions[Items], targets[Items];
      u32 places[Items];
      const char *keys_from = in + first * sizeof(T), *positions_from = args.at(args.positions_from) + (row_start + first) * sizeof(Word);
      tile.each([&](int u, u32 at, bool) CUOPS_LAMBDA {
        const u32 own = lines_are_simd ? at : lesser(at, tile.count - 1);
        keys[u] = load<T, typename In::ElementAlignment>(keys_from + own * sizeof(T));
        if constexpr (!is_same<Position, void>) positions[u] = IsFirst ? Word(first + own) : read<Word>(positions_from, own);
      });
      tile.each([&](int u, u32, bool exists) CUOPS_LAMBDA { places[u] = or_last(digit_of<By>(keys[u], u32(args.shift)), exists); });
      tile.place(places);
      tile.each_digit([&](u32 digit, u32 own) CUOPS_LAMBDA {
        shifts[digit] = next[own] - shared.starts[digit];
        next[own] += shared.starts[digit + 1] - shared.starts[digit];
      });
      tile.move(keys, places, buffer);
      if constexpr (!is_same<Position, void>) tile.move(positions, places, buffer);
      tile.each([&](int u, u32 at, bool) CUOPS_LAMBDA { targets[u] = shifts[digit_of<By>(keys[u], u32(args.shift))] + at; });
      tile.each([&](int u, u32, bool exists) CUOPS_LAMBDA {
        char *key = keys_to + targets[u] * sizeof(T), *position = positions_to + targets[u] * sizeof(Written);
        if (GivesKeys && exists) write(key, 0, keys[u]);
        if (!is_same<Position, void> && exists) write(position, 0, Written(positions[u]));
      });
    }
  }
};

}  // namespace cuops
