// Before and after the array library's sort, which orders keys in place, smallest first.
//
// On a CPU the keys are ranks, with each element's position in the low bits if that is wanted. So NumPy's unstable sort
// gives the stable order, in any dtype and direction. Where it can, it gets the values themselves, which saves a pass.
#pragma once

#include "core/keys.cuh"
#include "core/operand.cuh"
#include "functors/floats.cuh"
#include "kernels/for_each.cuh"

namespace cuops {

template <int Slots>
struct LibrarySortArgs {
  // The rows and the first k values of each in order. The workspace is the last, and the positions have their own.
  Slot slots[Slots];
  i64 row_stride;
  u64 rows, length, k, positions_slot, keys_slot, rows_in_block, position_bits;
};

// A GPU's library sorts the values themselves, stably, but would put a NaN with a sign first.
template <class In, int BlockSize, int Items>
struct CopyWithPositiveNaNs {
  static constexpr int block_size = BlockSize;
  using Args = LibrarySortArgs<4>;
  using T = typename In::Stored;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const u64 start = u64(block.index) * (BlockSize * Items);
    const u32 count = u32(lesser<u64>(BlockSize * Items, args.length - start));
    const char* from = args.slots[0].pointer + (start + block.rank()) * sizeof(T);
    char* to = args.slots[1].pointer + (start + block.rank()) * sizeof(T);
    T values[Items] = {};
    CUOPS_UNROLL
    for (int u = 0; u < Items; ++u) {
      if (u * BlockSize + block.rank() < count) values[u] = load<T, typename In::ElementAlignment>(from + u * BlockSize * sizeof(T));
    }
    CUOPS_UNROLL
    for (int u = 0; u < Items; ++u) {
      if constexpr (is_float<T>) values[u] = values[u] != values[u] ? not_a_number<T>() : values[u];
      if (u * BlockSize + block.rank() < count) write(to, u * BlockSize, values[u]);
    }
  }
};

// `Position` is void if none are wanted, or a Key for a selection's. The keys may lie where a result of their size will.
template <class In, class Word, Order By, bool GivesValues, class Position, int Slots>
struct LibraryKeys {
  using T = typename In::Stored;
  using Rank = Wrapping<T>;
  static constexpr bool has_positions = !is_same<Position, void>;
  static constexpr bool is_plain = is_same<Word, T> && sizeof(T) > 2 && By == Order::Largest && !has_positions;
  static constexpr int width = 64 / sizeof(Rank), dropped_bits = sizeof(Word) == 2 ? 16 : 0;

  using Args = LibrarySortArgs<Slots>;

  const Args& args;
  const char* row;
  char *keys, *values, *positions;

  CUOPS_INLINE LibraryKeys(const Args& args, u64 number)
      : args(args),
        row(args.slots[0].pointer + i64(number) * args.row_stride),
        keys(args.slots[args.keys_slot].pointer + number * args.length * sizeof(Word)),
        values(GivesValues ? args.slots[1].pointer + number * args.k * sizeof(T) : nullptr),
        positions(has_positions ? args.slots[args.positions_slot].pointer + number * args.k * sizeof(Either<has_positions, Position, u8>) : nullptr) {}

  CUOPS_INLINE T value(u64 at) const { return load<T, Aligned<1>>(row + at * sizeof(T)); }
  CUOPS_INLINE Rank rank(u64 at) const { return rank_of<Rank, By>(value(at)); }
  CUOPS_INLINE auto key(u64 at) const {
    if constexpr (is_plain) return rank_of<Rank, By>(read<T>(keys, at));
    else return Wrapping<Word>(read<Word>(keys, at)) << dropped_bits;
  }

  // `to[at] = change(from[at], at)`, a line at a time, so that `to` may be `from`.
  template <class From, class To, class Change>
  static CUOPS_INLINE void transform(const char* from, char* to, u64 count, Change change) {
    u64 at = 0;
    for (; at + width <= count; at += width) {
      Line<From, width> before;
      Line<To, width> after;
      load_into<Aligned<widest_word>>(before, from + at * sizeof(From));
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < width; ++k) after.at[k] = change(before.at[k], at + k);
      store<Aligned<widest_word>>(to + at * sizeof(To), after);
    }
    CUOPS_KEEP_LOOP
    for (; at < count; ++at) write(to, at, change(load<From, Aligned<1>>(from + at * sizeof(From)), at));
  }

  CUOPS_INLINE void make() const {
    if constexpr (is_plain) return void(__builtin_memcpy(keys, row, args.length * sizeof(T)));
    // A 64-bit rank gives up low bits to the position, but first the high ones in which the row does not differ.
    // Floats seldom agree in many, so a selection, which has few keys to mend, spares itself that pass.
    Rank least = 0, most = ~Rank(0);
    if (has_positions && sizeof(T) == 8 && (is_integer<T> || args.k == args.length)) {
      least = most, most = 0;
      for (u64 at = 0; at < args.length; ++at) least = lesser(least, rank(at)), most = greater(most, rank(at));
    }
    const int spare = __builtin_clzll((most - least) | 1);
    const u64 low = (u64(1) << args.position_bits) - 1;
    transform<T, Word>(row, keys, args.length, [&](T value, u64 at) CUOPS_LAMBDA -> Word {
      const Rank rank = rank_of<Rank, By>(value);
      if constexpr (!has_positions) return Word(rank >> dropped_bits);
      else if constexpr (sizeof(T) == 8) return ((rank - least) << spare & ~low) | at;
      else return u64(rank) << 32 | at;
    });
  }

  // Whether NumPy may change bits of these values, by taking one NaN or zero for another.
  static CUOPS_INLINE bool may_change(const char* values, u64 count) {
    Rank found = 0;
    for (u64 at = 0; at < count; ++at) {
      const T value = read<T>(values, at);
      found |= (value != value) | (bit_cast<Rank>(value) == sign_mask<T>);
    }
    return found;
  }

  CUOPS_INLINE void give_results() const {
    if constexpr (has_positions) {
      const u64 low = (u64(1) << args.position_bits) - 1;
      if constexpr (sizeof(T) == 8) order_near_ties(low);
      for (u64 at = 0; GivesValues && at < args.k; ++at) write(values, at, value(key(at) & low));
      if constexpr (is_integer<Position>) {
        transform<Word, Position>(keys, positions, args.k, [&](Word key, u64) CUOPS_LAMBDA { return Position(key & low); });
      } else {
        using Half = decltype(Position::rank);
        constexpr Order best = By == Order::Smallest ? Order::Largest : Order::Smallest;
        for (u64 at = 0; at < args.k; ++at) write(positions, at, Position::of(rank_of<Half, best>(value(key(at) & low)), Half(key(at) & low)));
      }
    } else if constexpr (is_integer<T> || is_same<T, boolean>) {
      give_values();
    } else {
      const Rank zero = rank_of<Rank, By>(T{}), nan = rank_of<Rank, By>(bit_cast<T>(BitsOf<T>(-1)));
      const Run zeros = run_of(zero), nans = key(By == Order::Smallest ? 0 : args.k - 1) == nan ? run_of(nan) : Run{};
      give_values();
      if (zeros.first < zeros.end && has_negative_zero()) restore(zeros, zero);
      restore(nans, nan);
    }
  }

 private:
  struct Run { u64 first, end; };

  CUOPS_INLINE void give_values() const {
    if constexpr (!is_plain) transform<Word, T>(keys, values, args.k, [](Word key, u64) CUOPS_LAMBDA { return value_of_rank<T, By>(Rank(key) << dropped_bits); });
  }

  CUOPS_INLINE Run run_of(Rank tied) const {
    // Without branches, which would be mispredicted half of the time.
    u64 first = 0;
    for (u64 count = args.k; count > 1; count -= count / 2) first += count / 2 & (u64(0) - (key(first + count / 2 - 1) < tied));
    first += key(first) < tied;
    if (first == args.k || key(first) != tied) return {};
    return {first, partition_point(args.k, [&](u64 at) CUOPS_LAMBDA { return key(at) <= tied; })};
  }

  CUOPS_INLINE bool has_negative_zero() const {
    BitsOf<T> found = 0;
    for (u64 at = 0; at < args.length; ++at) found |= bit_cast<BitsOf<T>>(value(at)) == sign_mask<T>;
    return found;
  }

  // Values that share a rank but not their bits are taken from the row again, in its order. NumPy would not keep them.
  CUOPS_INLINE void restore(Run run, Rank tied) const {
    for (u64 at = 0; run.first < run.end && at < args.length; run.first += rank(at++) == tied) write(values, run.first, value(at));
  }

  // Keys that agree above the position are in its order, which is wrong if their ranks differ in the bits given up.
  CUOPS_INLINE void order_near_ties(u64 low) const {
    const u64 count = args.k < args.length ? args.k + gather_rivals(low) : args.k;
    for (u64 first = 0, end; first < count; first = end) {
      bool is_in_order = true;
      for (end = first + 1; end < count && (key(end) ^ key(first)) <= low; ++end) {
        is_in_order &= end < args.k && rank(key(end - 1) & low) <= rank(key(end) & low);
      }
      if (!is_in_order) heap_sort(reinterpret_cast<u64*>(keys) + first, end - first, low);
    }
  }

  // Puts behind the first k keys those of the others that belong before one of them, and returns how many there are.
  CUOPS_INLINE u64 gather_rivals(u64 low) const {
    const u64 last = key(args.k - 1);
    u64 worst = 0, first = args.k, end = args.k;
    for (; first > 0 && (key(first - 1) ^ last) <= low; --first) worst = greater(worst, rank(key(first - 1) & low));
    // Counting is SIMD, and mostly shows that there are none.
    u64 missing = 0;
    for (u64 at = 0; at < args.length; ++at) missing += rank(at) < worst;
    for (u64 at = first; at < args.k; ++at) missing -= rank(key(at) & low) < worst;
    for (u64 at = args.k; missing > first && at < args.length; ++at) {
      if ((key(at) ^ last) <= low && rank(key(at) & low) < worst) write(keys, end++, key(at));
    }
    return end - args.k;
  }

  CUOPS_INLINE void heap_sort(u64* run, u64 count, u64 low) const {
    const auto whole = [&](u64 key) CUOPS_LAMBDA { return Key<u64>{key, rank(key & low)}; };
    for (u64 unheaped = count / 2; count > 1;) {
      const u64 sinking = unheaped ? run[unheaped - 1] : run[--count];
      if (!unheaped) run[count] = run[0];
      u64 at = unheaped -= unheaped > 0;
      for (u64 child; (child = 2 * at + 1) < count; run[at] = run[child], at = child) {
        child += child + 1 < count && whole(run[child]) < whole(run[child + 1]);
        if (whole(run[child]) < whole(sinking)) break;
      }
      run[at] = sinking;
    }
  }
};

template <class Keys, bool IsBefore>
struct AroundLibrarySort {
  static constexpr int block_size = 1;
  using Args = typename Keys::Args;

  static CUOPS_INLINE void run(const Args& given, Block<1> block) {
    // A copy, which the stores cannot be taken to change.
    const Args args = given;
    const u64 first = block.index * args.rows_in_block, end = lesser(args.rows, first + args.rows_in_block);
    // Floats that are their own keys seldom need mending. A byte in the workspace says whether a block's do.
    constexpr bool is_noted = Keys::is_plain && is_float<typename Keys::T>;
    if constexpr (is_noted && !IsBefore) {
      if (!read<u8>(args.slots[3].pointer, block.index)) return;
    }
    for (u64 row = first; row < end; ++row) {
      if constexpr (IsBefore) Keys(args, row).make();
      else Keys(args, row).give_results();
    }
    if constexpr (is_noted && IsBefore) {
      write(args.slots[3].pointer, block.index, u8(Keys::may_change(Keys(args, first).keys, (end - first) * args.length)));
    }
  }
};

}  // namespace cuops
