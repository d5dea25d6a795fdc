// Reducers. Each turns a value at a position into a State, merges two states, and finishes one,
// given a divisor. Merging is commutative, and associative but for rounding.
#pragma once

#include "functors/selection.cuh"

namespace cuops {

// The value that loses every comparison for the largest, or for the smallest.
template <class T, bool Largest>
CUOPS_INLINE T worst() {
  if constexpr (is_float<T>) return T(bit_cast<float>(Largest ? 0xff800000u : 0x7f800000u));
  else if constexpr (is_bool<T>) return !Largest;
  else return Largest ? lowest<T> : highest<T>;
}

using math::exp_of_gap;

struct ExpOfGap {
  template <class T> CUOPS_INLINE T operator()(T gap) const { return exp_of_gap(gap); }
};

template <class T, class Position>
struct SumOf {
  using State = T;
  static CUOPS_INLINE State nothing() { return T{}; }
  static CUOPS_INLINE State of(T value, Position) { return value; }
  static CUOPS_INLINE State merge(State a, State b) { return Add{}(a, b); }
  static CUOPS_INLINE T finish(State sum, double) { return sum; }
};

template <class T, class Position>
struct MeanOf : SumOf<T, Position> {
  static CUOPS_INLINE auto finish(T sum, double count) {
    if constexpr (is_complex<T>) return T{sum.re / decltype(T::re)(count), sum.im / decltype(T::im)(count)};
    else if constexpr (is_float<T>) return sum / T(count);
    else return double(sum) / count;
  }
};

// For scans. Its zero is negative, as only that leaves every first element as it is.
template <class T, class Position>
struct RunningSumOf : SumOf<T, Position> {
  static CUOPS_INLINE T nothing() {
    if constexpr (is_float<T> || is_complex<T>) return -T{};
    else return T{};
  }
};

template <class T, class Position>
struct ProductOf : SumOf<T, Position> {
  static CUOPS_INLINE T nothing() { return cast<T>(1); }
  static CUOPS_INLINE T merge(T a, T b) {
    // The 1 that stands for no element would turn an infinite part into NaN.
    if constexpr (is_complex<T>) return Where{}(a == nothing(), b, Where{}(b == nothing(), a, a * b));
    else return Multiply{}(a, b);
  }
};

// A reducer that leaves NaN out.
template <class Reducer, class T, class Position>
struct OfNumbers : Reducer {
  static CUOPS_INLINE T of(T value, Position) { return Where{}(value == value, value, Reducer::nothing()); }
};

template <class T, class Position> using SumOfNumbers = OfNumbers<SumOf<T, Position>, T, Position>;
template <class T, class Position> using ProductOfNumbers = OfNumbers<ProductOf<T, Position>, T, Position>;

template <class T, class Position>
struct MeanOfNumbers {
  struct State { T sum, count; };
  static CUOPS_INLINE State nothing() { return {T{}, T{}}; }
  static CUOPS_INLINE State of(T value, Position) { return {Where{}(value == value, value, T{}), cast<T>(value == value)}; }
  static CUOPS_INLINE State merge(State a, State b) { return {a.sum + b.sum, a.count + b.count}; }
  static CUOPS_INLINE T finish(State state, double) { return MeanOf<T, Position>::finish(state.sum, cast<double>(state.count)); }
};

// Chan's update of the mean and the squared deviations: one pass, and no cancellation. The mean is kept as an
// offset from one of the values, as far from zero its small steps would round away.
template <class T, class Position>
struct VarianceOf {
  struct State { T count, origin, offset, squares; };
  static CUOPS_INLINE State nothing() { return {0, 0, 0, 0}; }
  // The difference is NaN for an infinite value.
  static CUOPS_INLINE State of(T value, Position) { return {1, value, 0, value - value}; }

  static CUOPS_INLINE State merge(State a, State b) {
    const T count = a.count + b.count, origin = a.count == 0 ? b.origin : a.origin;
    const T gap = (b.origin - origin) + (b.offset - a.offset);
    const T share = math::fast_divide(b.count, count == 0 ? T(1) : count);
    const T offset = math::fma(gap, share, a.offset);
    return {count, origin, offset, math::fma(gap, gap * (a.count * share), a.squares + b.squares)};
  }

  static CUOPS_INLINE T finish(State state, double degrees) { return state.squares / T(degrees); }
};

template <class T, class Position>
struct DeviationOf : VarianceOf<T, Position> {
  using Variance = VarianceOf<T, Position>;
  static CUOPS_INLINE T finish(typename Variance::State state, double degrees) {
    return math::sqrt(Variance::finish(state, degrees));
  }
};

// The variance of values whose rounded mean was taken off. Their sum makes up for that rounding.
template <class T, class Position>
struct CentredVarianceOf {
  struct State { T count, sum, squares; };
  static CUOPS_INLINE State nothing() { return {0, 0, 0}; }
  static CUOPS_INLINE State of(T gap, Position) { return {1, gap, gap * gap}; }
  static CUOPS_INLINE State merge(State a, State b) { return {a.count + b.count, a.sum + b.sum, a.squares + b.squares}; }

  static CUOPS_INLINE T finish(State state, double degrees) {
    const T excess = is_infinite(state.squares) ? T(0) : state.sum * math::fast_divide(state.sum, state.count);
    return (excess > state.squares ? T(0) : state.squares - excess) / T(degrees);
  }
};

template <class T, class Position>
struct CentredDeviationOf : CentredVarianceOf<T, Position> {
  using Variance = CentredVarianceOf<T, Position>;
  static CUOPS_INLINE T finish(typename Variance::State state, double degrees) {
    return math::sqrt(Variance::finish(state, degrees));
  }
};

template <class T, class Position, bool Largest>
struct ExtremeOf {
  using State = T;
  static CUOPS_INLINE State nothing() { return worst<T, Largest>(); }
  static CUOPS_INLINE State of(T value, Position) { return value; }
  static CUOPS_INLINE State merge(State a, State b) {
    if constexpr (is_float<T> && lines_are_simd) {
      // In bits, which SIMD takes in half the instructions of a choice. Any NaN will do.
      const BitsOf<T> best = bit_cast<BitsOf<T>>(Largest ? math::larger(a, b) : math::smaller(a, b));
      return bit_cast<T>(BitsOf<T>(best | (BitsOf<T>(0) - ((a != a) | (b != b))) >> 1));
    } else {
      return Either<Largest, Maximum, Minimum>{}(a, b);
    }
  }
  static CUOPS_INLINE T finish(State best, double) { return best; }
};

template <class T, class Position, bool Largest>
struct ExtremeOfNumbers : ExtremeOf<T, Position, Largest> {
  static CUOPS_INLINE T nothing() {
    if constexpr (is_float<T>) return not_a_number<T>();
    else return worst<T, Largest>();
  }
  static CUOPS_INLINE T merge(T a, T b) { return Either<Largest, MaximumOfNumbers, MinimumOfNumbers>{}(a, b); }
};

template <class T, class Position> using LargestNumberOf = ExtremeOfNumbers<T, Position, true>;
template <class T, class Position> using SmallestNumberOf = ExtremeOfNumbers<T, Position, false>;

// NaN wins, and a tie goes to the lowest position.
template <class T, class Position, bool Largest>
struct PlaceOfExtreme {
  struct State {
    T value;
    Position position;
  };
  static CUOPS_INLINE State nothing() { return {worst<T, Largest>(), highest<Position>}; }
  static CUOPS_INLINE State of(T value, Position position) { return {value, position}; }

  static CUOPS_INLINE bool beats(T a, T b) { return (Largest ? a > b : a < b) | ((a != a) & (b == b)); }
  static CUOPS_INLINE State merge(State a, State b) {
    const bool second = beats(b.value, a.value) | (!beats(a.value, b.value) & (b.position < a.position));
    return {second ? b.value : a.value, second ? b.position : a.position};
  }

  static CUOPS_INLINE i64 finish(State best, double) { return i64(best.position); }
};

template <class T, class Position> using MaximumOf = ExtremeOf<T, Position, true>;
template <class T, class Position> using MinimumOf = ExtremeOf<T, Position, false>;
template <class T, class Position> using PlaceOfMaximum = PlaceOfExtreme<T, Position, true>;
template <class T, class Position> using PlaceOfMinimum = PlaceOfExtreme<T, Position, false>;

// The maximum, as what to take off before exponentials. A NaN spoils their sum anyway, and so needs no care here.
template <class T, class Position>
struct ShiftOf : SumOf<T, Position> {
  static CUOPS_INLINE T nothing() { return worst<T, true>(); }
  static CUOPS_INLINE T merge(T a, T b) { return lines_are_simd ? (a > b ? a : b) : math::larger(a, b); }
};

// The sum of terms from 0 to 1, less 1. Terms of exactly 1 are counted apart, as tiny ones would be lost beside them.
template <class T, class Position>
struct ExcessOverOneOf {
  struct State { T ones, rest; };
  static CUOPS_INLINE State nothing() { return {0, 0}; }
  static CUOPS_INLINE State merge(State a, State b) { return {a.ones + b.ones, a.rest + b.rest}; }

  static CUOPS_INLINE State of(T term, Position) {
    const T one = term == 1 ? T(1) : T(0);
    return {one, term - one};
  }

  // Few lines need the care: one whose sum is below 1 has no 1, and one of 1.5 or more leaves no tiny excess.
  template <int N>
  static CUOPS_INLINE void add_line(State& state, const Line<T, N>& terms) {
    const T sum = fold(terms, Add{});
    if (math::fabs(sum - T(1.25)) <= T(0.25)) {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) state = merge(state, of(terms.at[k], 0));
    } else {
      state.rest += sum;
    }
  }

  static CUOPS_INLINE T finish(State state, double) { return state.rest + (state.ones - 1); }
};

// The sum of exponentials is exp(most) * (1 + rest). With the 1 left out, a tiny rest is not lost.
template <class T, class Position>
struct LogSumExpOf {
  struct State { T most, rest; };
  static CUOPS_INLINE State nothing() { return {worst<T, true>(), -1}; }
  static CUOPS_INLINE State of(T value, Position) { return {value, 0}; }

  static constexpr bool is_of_exponentials = true;

  static CUOPS_INLINE State merge(State a, State b) {
    // Equal infinities are no gap apart.
    const T factor = exp_of_gap(a.most == b.most ? T(0) : -math::fabs(a.most - b.most));
    const bool second = b.most > a.most;
    return {second ? b.most : a.most, math::fma((second ? a.rest : b.rest) + 1, factor, second ? b.rest : a.rest)};
  }

  // With one change of scale for all. Of each value and the maximum so far, the smaller is a term of the rest.
  template <int N>
  static CUOPS_INLINE void add_line(State& state, const Line<T, N>& values) {
    T most = state.most, smaller[N];
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) {
      if constexpr (is_same<T, float> && !lines_are_simd) {
        smaller[k] = math::smaller_or_nan(most, values.at[k]);
        most = math::larger(most, values.at[k]);
      } else {
        const bool is_larger = values.at[k] > most;
        smaller[k] = is_larger ? most : values.at[k];
        most = is_larger ? values.at[k] : most;
      }
    }
    if (skips_line(is_infinite(most))) {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) state = merge(state, of(values.at[k], 0));
      return;
    }
    T rest = state.rest * exp_of_gap(state.most - most);
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) rest += exp_of_gap(smaller[k] - most);
    state = {most, rest};
  }

  static CUOPS_INLINE T finish(State state, double) { return state.most + math::log1p(state.rest); }
};

// The sum of exp(x - max(x)), in one pass. It is NaN if the maximum is not finite.
template <class T, class Position>
struct SumOfExpOf : LogSumExpOf<T, Position> {
  static CUOPS_INLINE T finish(typename LogSumExpOf<T, Position>::State state, double divisor) {
    return (1 + state.rest + (state.most - state.most)) / T(divisor);
  }
};

// That sum, less the maximum's own 1.
template <class T, class Position>
struct ExcessOfExpOf : LogSumExpOf<T, Position> {
  static CUOPS_INLINE T finish(typename LogSumExpOf<T, Position>::State state, double) { return state.rest + (state.most - state.most); }
};

// Finishes as the pair that a softmax needs of its row: the maximum, and the reciprocal of the sum. A row with no
// finite maximum gets NaN.
template <class T, class Position>
struct SoftmaxScaleOf : LogSumExpOf<T, Position> {
  static CUOPS_INLINE Complex<T> finish(typename LogSumExpOf<T, Position>::State state, double) {
    return {state.most, 1 / (1 + (state.rest + (state.most - state.most)))};
  }
};

// It applies that pair.
struct ScaleToProbability {
  template <class T> CUOPS_INLINE T operator()(T x, T most, T scale) const { return exp_of_gap(x - most) * scale; }
};

struct IsOutside {
  template <class T> CUOPS_INLINE bool operator()(T x, T low, T high) const { return (x < low) | (x > high); }
};

// True of LogSumExpOf and its kin.
template <class Reducer, class = void> constexpr bool sums_exponentials = false;
template <class Reducer> constexpr bool sums_exponentials<Reducer, decltype(void(Reducer::is_of_exponentials))> = true;

// True of a reducer with an add_line, which takes a line in fewer steps than its elements one by one.
template <class Reducer> constexpr bool adds_lines = sums_exponentials<Reducer>;
template <class T, class P> constexpr bool adds_lines<ExcessOverOneOf<T, P>> = true;

// True of a reducer whose merge gives the same bits either way round.
template <class Reducer> constexpr bool commutes_exactly = false;
template <class T, class P> constexpr bool commutes_exactly<SumOf<T, P>> = true;
template <class T, class P> constexpr bool commutes_exactly<RunningSumOf<T, P>> = true;
template <class T, class P> constexpr bool commutes_exactly<ProductOf<T, P>> = !is_complex<T>;
template <class T, class P> constexpr bool commutes_exactly<MeanOf<T, P>> = true;
template <class T, class P> constexpr bool commutes_exactly<CentredVarianceOf<T, P>> = true;
template <class T, class P> constexpr bool commutes_exactly<CentredDeviationOf<T, P>> = true;
template <class T, class P, bool Largest> constexpr bool commutes_exactly<ExtremeOf<T, P, Largest>> = true;
template <class T, class P> constexpr bool commutes_exactly<ShiftOf<T, P>> = true;
template <class T, class P> constexpr bool commutes_exactly<ExcessOverOneOf<T, P>> = true;

template <class State, class T, class Position> T value_taken_by(State (*)(T, Position));
template <class Reducer> using ReducedValue = decltype(value_taken_by(&Reducer::of));

template <class Reducer>
struct Merging {
  using State = typename Reducer::State;
  CUOPS_INLINE State operator()(State a, State b) const { return Reducer::merge(a, b); }
};

}  // namespace cuops
