// The k best of each short row in order, with their positions, in one launch. With k the row's length, that is a sort.
//
// W threads share a row. They sort it in runs of K keys, K being a power of two that is at least k, and keep the
// better half of every two runs. Each thread does so for N rows at once.
#pragma once

#include "core/indexing.cuh"
#include "core/network.cuh"
#include "core/row.cuh"
#include "functors/tally.cuh"

namespace cuops {

// The key of a value of type T, at a position below 2**16.
template <class T, Order By, int N>
struct ShortKeys {
  static constexpr bool is_tagged = sizeof(T) == 8;
  using Word = Either<sizeof(T) <= 2, u32, u64>;
  // SIMD is best at numbers of one width.
  using Keys = KeyLine<Word, Either<is_tagged, Either<lines_are_simd, u64, u32>, void>, N>;
  static constexpr u32 last_tag = 0xffff;

  // What stands in past a row's end. It ties with the worst value, and its position puts it behind.
  static CUOPS_INLINE T filler() { return value_of_rank<T, By>(Wrapping<T>(0)); }

  static CUOPS_INLINE void make(Keys& keys, const Line<T, N>& values, u32 position) {
    const u32 tag = last_tag - position;
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const Word rank = rank_of<Wrapping<T>, By>(values.at[k]);
      if constexpr (is_tagged) keys.set(k, rank, tag);
      else if constexpr (sizeof(T) == 4) keys.words.at[k] = rank << 32 | tag;
      else keys.words.at[k] = as_word(rank) + tag;
    }
  }

  static CUOPS_INLINE u32 position(const Keys& keys, int k) {
    if constexpr (is_tagged) return ~u32(keys.tag(k)) & last_tag;
    else return ~u32(keys.words.at[k]) & last_tag;
  }
};

// `Value` is the type that values are written in, or void. With IsSoftmax they are the row's probabilities. A thread
// holds Items keys of a run, and loads Loads elements at a time. IsOneStep says that those are the whole row.
template <class X, Order By, class Value, bool GivesPositions, bool IsSoftmax, bool IsOneStep, int K, int Items, int W,
          int BlockSize, int N, int Loads>
struct ShortRows {
  static constexpr int block_size = BlockSize, groups = BlockSize / W;
  using Stored = typename X::Stored;
  using Maker = ShortKeys<Stored, By, N>;
  using Keys = typename Maker::Keys;
  using T = Either<IsSoftmax, Computed<Value>, float>;
  using Scale = SoftmaxScaleOf<T, u32>;

  enum { x, values, positions, slot_count };
  struct Args {
    Slot slots[slot_count];
    i64 stride;
    u64 rows;
    u32 length;
    Divisor<u32> k;
  };

  static CUOPS_INLINE Stored element(const char* row, u32 position) {
    return load<Stored, typename X::ElementAlignment>(row + position * sizeof(Stored));
  }

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Group<W, BlockSize> group{block};
    const Network<Keys, Items, K / Items, BlockSize> network{block};
    const u64 first_row = u64(block.index) * (groups * N);
    const u32 row_count = u32(lesser<u64>(groups * N, args.rows - first_row));
    const char* first = args.slots[x].pointer + i64(first_row) * args.stride;
    const char* rows[N];
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) {
      rows[k] = first + lesser(k * groups + group.place_in_block(), row_count - 1) * args.stride + group.lane() * sizeof(Stored);
    }

    Keys best[Items];
    Tally<Scale, N, true> tally;
    for (u32 start = 0; start < (IsOneStep ? 1 : args.length); start += W * Loads) {
      const int left = int(args.length - start - group.lane());
      Line<Stored, N> lines[Loads];
      const auto load_step = [&](bool is_whole) CUOPS_LAMBDA {
        CUOPS_UNROLL
        for (int u = 0; u < Loads; ++u) {
          if (skips_line(!is_whole && u * W >= left)) {
            fill(lines[u], Maker::filler());
          } else {
            CUOPS_UNROLL
            for (int k = 0; k < N; ++k) lines[u].at[k] = element(rows[k] + start * sizeof(Stored), u * W);
            if constexpr (IsSoftmax && lines_are_simd) tally.add(cast_line<T>(lines[u]), 0);
          }
        }
      };
      if (!lines_are_simd && !IsOneStep && start + W * Loads <= args.length) load_step(true);
      else load_step(false);
      CUOPS_UNROLL
      for (int run = 0; run < Loads; run += Items) {
        if (run > 0 && start + run * W >= args.length) break;
        Keys fresh[Items];
        Keys(&keys)[Items] = IsOneStep && run == 0 ? best : fresh;
        CUOPS_UNROLL
        for (int u = run; u < run + Items; ++u) {
          Maker::make(keys[u - run], lines[u], start + u * W + group.lane());
          if constexpr (IsSoftmax && !lines_are_simd) {
            if (u * W < left) tally.add(cast_line<T>(lines[u]), 0);
          }
        }
        network.sort(keys, lesser<u32>(Items, left - run));
        if (run > 0 || start > 0) {
          network.merge(best, keys);
        } else if (!IsOneStep) {
          CUOPS_UNROLL
          for (int u = 0; u < Items; ++u) best[u] = keys[u];
        }
      }
    }
    CUOPS_KEEP_LOOP
    for (u32 apart = K / Items; apart < W; apart *= 2) network.merge(best, best, apart);

    // Positions change hands, so that neighbouring threads write neighbouring results. On a GPU, gaps keep threads apart
    // in the banks. A CPU stores a line of rows at once.
    using Chosen = Either<lines_are_simd, u32, u16>;
    CUOPS_SHARED Chosen chosen[N * BlockSize * (Items + 2)];
    const auto slot_of = [](u32 row, u32 place) CUOPS_LAMBDA {
      return lines_are_simd ? place * N + row : row * (W * (Items + 2)) + place + place / Items * 2;
    };
    CUOPS_SHARED Complex<T> scales[N * groups];
    CUOPS_UNROLL
    for (int u = 0; u < steps_over<Items>(args.k.value); ++u) {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) chosen[slot_of(k * groups + group.place_in_block(), group.lane() * Items) + u * (lines_are_simd ? N : 1)] = Chosen(Maker::position(best[u], k));
    }
    CUOPS_UNROLL
    for (int k = 0; IsSoftmax && k < N; ++k) {
      const auto state = group.reduce(tally.state(k), Merging<Scale>{});
      if (group.lane() == 0) scales[k * groups + group.place_in_block()] = Scale::finish(state, 0);
    }
    block.sync();
    char* values_out = args.slots[values].pointer + first_row * args.k.value * sizeof(Either<is_same<Value, void>, u8, Value>);
    char* positions_out = args.slots[positions].pointer + first_row * args.k.value * sizeof(i64);
    values_out = as_one_address(values_out), positions_out = as_one_address(positions_out);
    first = as_one_address(const_cast<char*>(first));
    for (u32 at = block.rank(); at < row_count * args.k.value; at += BlockSize) {
      const u32 row = args.k.divide(at), place = at - row * args.k.value;
      const u32 position = chosen[slot_of(row, place)];
      if constexpr (!is_same<Value, void>) {
        const Stored value = element(first + row * args.stride, position);
        if constexpr (IsSoftmax) write(values_out, at, cast<Value>(ScaleToProbability{}(cast<T>(value), scales[row].re, scales[row].im)));
        else write(values_out, at, value);
      }
      if constexpr (GivesPositions) write(positions_out, at, i64(position));
    }
  }
};

// In a sort of long runs, the compiler would spill to fit one block more.
template <class X, Order By, class Value, bool GivesPositions, bool IsSoftmax, bool IsOneStep, int K, int W, int BlockSize, int N, int Loads>
constexpr int resident_blocks<ShortRows<X, By, Value, GivesPositions, IsSoftmax, IsOneStep, K, 32, W, BlockSize, N, Loads>> =
    sizeof(typename X::Stored) <= 2 && N == 1 && K == W * Loads && IsOneStep && !IsSoftmax ? 768 / BlockSize : 0;

}  // namespace cuops
