// Tally<Reducer, N, InOrder>: what a thread keeps while lines of N values stream by, a state for each of the N places.
//
// Any reducer can keep its States side by side. The costly ones keep each field in a line of its own, which a CPU
// makes SIMD of, and take a value in fewer steps than a merge. InOrder says that later lines have higher positions.
#pragma once

#include "core/group.cuh"
#include "functors/reduce.cuh"

namespace cuops {

template <class Reducer, int N>
struct TallyOfStates {
  using State = typename Reducer::State;
  Line<State, N> states;

  CUOPS_INLINE TallyOfStates() { fill(states, Reducer::nothing()); }
  CUOPS_INLINE State state(int k) const { return states.at[k]; }
  CUOPS_INLINE State total() const { return fold(states, Merging<Reducer>{}); }

  template <class T, class Place>
  CUOPS_INLINE void add(const Line<T, N>& values, const Place& place) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) states.at[k] = Reducer::merge(states.at[k], Reducer::of(values.at[k], place.position(k)));
  }
};

// Welford's update. All places have the same count, and so share one division.
template <class T, class Position, int N>
struct VarianceTally {
  using State = typename VarianceOf<T, Position>::State;
  T count = 0;
  Line<T, N> origin, offset, squares;

  CUOPS_INLINE VarianceTally() { fill(origin, T(0)), fill(offset, T(0)), fill(squares, T(0)); }
  CUOPS_INLINE State state(int k) const { return {count, origin.at[k], offset.at[k], squares.at[k]}; }

  template <class Value, class Place>
  CUOPS_INLINE void add(const Line<Value, N>& values, const Place&) {
    if (skips_line(count == 0)) {
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) origin.at[k] = values.at[k];
    }
    count += 1;
    const T share = math::fast_divide(T(1), count);
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const T shifted = T(values.at[k]) - origin.at[k], gap = shifted - offset.at[k];
      offset.at[k] = math::fma(gap, share, offset.at[k]);
      squares.at[k] = math::fma(gap, shifted - offset.at[k], squares.at[k]);
    }
  }

  CUOPS_INLINE State total() const {
    if constexpr (N == 1) {
      return state(0);
    } else {
      VarianceTally<T, Position, N / 2> half;
      half.count = 2 * count;
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N / 2; ++k) {
        const int other = k + N / 2;
        const T gap = (origin.at[other] - origin.at[k]) + (offset.at[other] - offset.at[k]);
        half.origin.at[k] = origin.at[k];
        half.offset.at[k] = math::fma(gap, T(0.5), offset.at[k]);
        half.squares.at[k] = math::fma(gap, gap * (count / 2), squares.at[k] + squares.at[other]);
      }
      return half.total();
    }
  }
};

// For SIMD, which has no maximum of floats that keeps NaN and orders zeros. That of these integers does both.
template <class T, bool Largest, int N>
struct RankTally {
  using Rank = Either<sizeof(T) == 4, i32, i64>;
  using Bits = BitsOf<T>;
  // Taking this off sends the worst infinity to the lowest rank, and the NaNs beyond it round to the highest.
  static constexpr Bits fraction = (Bits(1) << (sizeof(T) == 4 ? 23 : 52)) - 1, turned = Largest ? 0 : sign_mask<T>;
  Line<Rank, N> best;

  static CUOPS_INLINE Bits ordered(Bits bits) { return bits ^ Bits(Rank(bits) >> (8 * sizeof(T) - 1)) >> 1; }
  static CUOPS_INLINE T value_of(Rank rank) { return bit_cast<T>(Bits(ordered(Bits(rank) + fraction) ^ turned)); }

  CUOPS_INLINE RankTally() { fill(best, lowest<Rank>); }
  CUOPS_INLINE T state(int k) const { return value_of(best.at[k]); }

  CUOPS_INLINE T total() const {
    Rank all = lowest<Rank>;
    CUOPS_LONG_SIMD_LOOP
    for (int k = 0; k < N; ++k) all = greater(all, best.at[k]);
    return value_of(all);
  }

  template <class Value, class Place>
  CUOPS_INLINE void add(const Line<Value, N>& values, const Place&) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) best.at[k] = greater(best.at[k], Rank(ordered(bit_cast<Bits>(T(values.at[k])) ^ turned) - fraction));
  }
};

// For lines in order, of which a later one wins only if it is better.
template <class T, class Position, bool Largest, int N>
struct ExtremeTally {
  using Reducer = PlaceOfExtreme<T, Position, Largest>;
  using State = typename Reducer::State;
  Line<T, N> best;
  // The position of the line that each came from, and what a step along a line adds to that.
  Line<Position, N> lines;
  Position step = 0;
  bool is_empty = true;

  CUOPS_INLINE ExtremeTally() { fill(best, worst<T, Largest>()), fill(lines, highest<Position>); }
  CUOPS_INLINE State state(int k) const { return {best.at[k], Position(lines.at[k] + k * step)}; }

  template <class Value, class Place>
  CUOPS_INLINE void add(const Line<Value, N>& values, const Place& place) {
    const Position line = place.position(0);
    if (skips_line(is_empty)) {
      fill(lines, line);
      step = place.position(1) - line;
      is_empty = false;
    }
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const T value = values.at[k], old = best.at[k];
      const bool wins = !(Largest ? value <= old : value >= old) & (old == old);
      best.at[k] = wins ? value : old;
      lines.at[k] = wins ? line : lines.at[k];
    }
  }

  // The best value first, and then the lowest position that has it.
  CUOPS_INLINE State total() const {
    const T winner = fold(best, [](T a, T b) CUOPS_LAMBDA { return Reducer::beats(b, a) ? b : a; });
    Line<Position, N> positions;
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const Position position = state(k).position;
      positions.at[k] = (best.at[k] == winner) | (best.at[k] != best.at[k]) ? position : highest<Position>;
    }
    return {winner, fold(positions, [](Position a, Position b) CUOPS_LAMBDA { return lesser(a, b); })};
  }
};

template <class T, class Position, int N>
struct LogSumExpTally {
  using Reducer = LogSumExpOf<T, Position>;
  using State = typename Reducer::State;
  Line<T, N> most, rest;

  CUOPS_INLINE LogSumExpTally() { fill(most, Reducer::nothing().most), fill(rest, Reducer::nothing().rest); }
  CUOPS_INLINE State state(int k) const { return {most.at[k], rest.at[k]}; }

  template <class Value, class Place>
  CUOPS_INLINE void add(const Line<Value, N>& values, const Place&) {
    merge([&](int k) CUOPS_LAMBDA { return State{T(values.at[k]), 0}; });
  }

  template <class Other>
  CUOPS_INLINE void merge(Other other) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      const State merged = Reducer::merge(state(k), other(k));
      most.at[k] = merged.most;
      rest.at[k] = merged.rest;
    }
  }

  CUOPS_INLINE State total() const {
    if constexpr (N == 1) {
      return state(0);
    } else {
      LogSumExpTally<T, Position, N / 2> half;
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N / 2; ++k) half.most.at[k] = most.at[k], half.rest.at[k] = rest.at[k];
      half.merge([&](int k) CUOPS_LAMBDA { return state(k + N / 2); });
      return half.total();
    }
  }
};

template <class T, class Position, int N>
struct ExcessTally {
  using Reducer = ExcessOverOneOf<T, Position>;
  using State = typename Reducer::State;
  Line<T, N> ones, rest;

  CUOPS_INLINE ExcessTally() { fill(ones, T(0)), fill(rest, T(0)); }
  CUOPS_INLINE State state(int k) const { return {ones.at[k], rest.at[k]}; }
  CUOPS_INLINE State total() const { return {fold(ones, Add{}), fold(rest, Add{})}; }

  template <class Value, class Place>
  CUOPS_INLINE void add(const Line<Value, N>& values, const Place&) {
    merge([&](int k) CUOPS_LAMBDA { return Reducer::of(T(values.at[k]), 0); });
  }

  template <class Other>
  CUOPS_INLINE void merge(Other other) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) ones.at[k] += other(k).ones, rest.at[k] += other(k).rest;
  }
};

template <class T, class Position, int N>
struct CentredTally {
  using Reducer = CentredVarianceOf<T, Position>;
  using State = typename Reducer::State;
  Line<T, N> count, sum, squares;

  CUOPS_INLINE CentredTally() { fill(count, T(0)), fill(sum, T(0)), fill(squares, T(0)); }
  CUOPS_INLINE State state(int k) const { return {count.at[k], sum.at[k], squares.at[k]}; }
  CUOPS_INLINE State total() const { return {fold(count, Add{}), fold(sum, Add{}), fold(squares, Add{})}; }

  template <class Value, class Place>
  CUOPS_INLINE void add(const Line<Value, N>& values, const Place&) {
    merge([&](int k) CUOPS_LAMBDA { return Reducer::of(T(values.at[k]), 0); });
  }

  template <class Other>
  CUOPS_INLINE void merge(Other other) {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) count.at[k] += other(k).count, sum.at[k] += other(k).sum, squares.at[k] += other(k).squares;
  }
};

// True of a reducer whose tally can `merge` a state for each place.
template <class Reducer> constexpr bool tally_merges = adds_lines<Reducer>;
template <class T, class P> constexpr bool tally_merges<CentredVarianceOf<T, P>> = true;
template <class T, class P> constexpr bool tally_merges<CentredDeviationOf<T, P>> = true;

// Such a tally takes only whole lines.
template <class Reducer> constexpr bool tallies_by_welford = false;
template <class T, class P> constexpr bool tallies_by_welford<VarianceOf<T, P>> = true;
template <class T, class P> constexpr bool tallies_by_welford<DeviationOf<T, P>> = true;

template <class Reducer, int N, bool InOrder> struct Tally : TallyOfStates<Reducer, N> {};
template <class T, class P, int N, bool O> struct Tally<VarianceOf<T, P>, N, O> : VarianceTally<T, P, N> {};
template <class T, class P, int N, bool O> struct Tally<DeviationOf<T, P>, N, O> : VarianceTally<T, P, N> {};
template <class T, class P, int N, bool O> struct Tally<CentredVarianceOf<T, P>, N, O> : CentredTally<T, P, N> {};
template <class T, class P, int N, bool O> struct Tally<CentredDeviationOf<T, P>, N, O> : CentredTally<T, P, N> {};
template <class T, class P, bool L, int N, bool O>
struct Tally<ExtremeOf<T, P, L>, N, O> : Either<lines_are_simd && is_float<T>, RankTally<T, L, N>, TallyOfStates<ExtremeOf<T, P, L>, N>> {};
template <class T, class P, bool L, int N> struct Tally<PlaceOfExtreme<T, P, L>, N, true> : ExtremeTally<T, P, L, N> {};
template <class T, class P, int N, bool O> struct Tally<LogSumExpOf<T, P>, N, O> : LogSumExpTally<T, P, N> {};
template <class T, class P, int N, bool O> struct Tally<SumOfExpOf<T, P>, N, O> : LogSumExpTally<T, P, N> {};
template <class T, class P, int N, bool O> struct Tally<ExcessOfExpOf<T, P>, N, O> : LogSumExpTally<T, P, N> {};
template <class T, class P, int N, bool O> struct Tally<ExcessOverOneOf<T, P>, N, O> : ExcessTally<T, P, N> {};
template <class T, class P, int N, bool O> struct Tally<SoftmaxScaleOf<T, P>, N, O> : LogSumExpTally<T, P, N> {};

}  // namespace cuops
