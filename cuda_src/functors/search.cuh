// Searching a sorted table that has no gaps. A CPU gives these functors whole lines.
// They take the length less the least that they allow, so the zeros that tuning passes keep them within its buffers.
#pragma once

#include "core/cast.cuh"
#include "core/line.cuh"

namespace cuops {

template <class As, class T>
CUOPS_INLINE As entry_of(i64 table, i64 index) {
  return cast<As>(load<T, Aligned<sizeof(T)>>(global_memory_at(table + index * i64(sizeof(T)))));
}

// It counts the entries of type T that are below a Key, or with Right those that are not above it. NaN is the largest.
template <class T, class Key, bool Right>
struct Search {
  static CUOPS_INLINE bool precedes(i64 table, i64 index, Key key) {
    const Key entry = entry_of<Key, T>(table, index);
    return Right ? (entry <= key) | (key != key) : !(entry >= key) & (entry == entry);
  }

  // These are CuPy's probes, so even a table that is not sorted gives its answer.
  CUOPS_INLINE i64 operator()(i64 table, i64 last, Key key) const {
    i64 left = 0, right = last;
    if (precedes(table, last, key)) return last + 1;
    while (left < right) {
      const i64 middle = (left + right) >> 1;
      if (precedes(table, middle, key)) left = middle + 1;
      else right = middle;
    }
    return right;
  }

  template <int N>
  static CUOPS_INLINE bool line_shortcut(i64 (&out)[N], const i64 (&table)[N], const i64 (&last)[N], const Key (&keys)[N]) {
    find_line(out, table[0], last[0] + 1, keys);
    return true;
  }

  // Keys often come in order, so a CPU first looks where its last line ended, and then near there.
  // It returns whether it knows that all were found at one position.
  template <int N>
  static CUOPS_INLINE bool find_line(i64 (&found)[N], i64 table, i64 count, const Key (&keys)[N]) {
    static CUOPS_PER_THREAD i64 hint;
    // SIMD compares a line with twice this many entries in the time that a search takes.
    constexpr i64 near = 6;
    const i64 guess = hint < count ? hint : count;
    const i64 from = guess > near ? guess - near : 0, to = guess + near < count ? guess + near : count;
    if (skips_line(are_within(table, count, keys, guess, guess))) {
      for (int k = 0; k < N; ++k) found[k] = guess;
      return true;
    }
    if (count <= 2 * near) sweep(found, table, keys, 0, count);
    else if (are_within(table, count, keys, from, to)) sweep(found, table, keys, from, to);
    else descend(found, table, keys, count);
    hint = found[N - 1];
    return false;
  }

  template <int N>
  static CUOPS_INLINE bool are_within(i64 table, i64 count, const Key (&keys)[N], i64 from, i64 to) {
    const i64 below = from > 0 ? from - 1 : 0, above = to < count ? to : count - 1;
    i64 past_below = 0, past_above = 0;
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      past_below += precedes(table, below, keys[k]);
      past_above += precedes(table, above, keys[k]);
    }
    return ((from == 0) | (past_below == N)) & ((to == count) | (past_above == 0));
  }

  template <int N>
  static CUOPS_INLINE void sweep(i64 (&found)[N], i64 table, const Key (&keys)[N], i64 from, i64 to) {
    for (int k = 0; k < N; ++k) found[k] = from;
    for (i64 index = from; skips_line(index < to); ++index) {
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) found[k] += precedes(table, index, keys[k]);
    }
  }

  // The keys take each step together and without a branch, so their loads overlap and nothing is mispredicted.
  template <int N>
  static CUOPS_OUTLINED void descend(i64 (&found)[N], i64 table, const Key (&keys)[N], i64 count) {
    i64 at[N] = {};
    for (; count > 0; count /= 2) {
      const i64 step = (count + 1) / 2, probed = table + (step - 1) * i64(sizeof(T));
      for (int k = 0; k < N; ++k) at[k] += step & -in_register(i64(precedes(probed, at[k], keys[k])));
    }
    for (int k = 0; k < N; ++k) found[k] = at[k];
  }
};
template <class T, class Key, bool Right>
constexpr bool has_line_shortcut<Search<T, Key, Right>, i64, i64, Key> = lines_are_simd;

// NumPy's `interp` of a double, in a table of two or more entries. CuPy's rounds in other places.
template <class Knot, class Value, bool AsCuPy>
struct Interpolate {
  using Finder = Search<Knot, double, true>;
  using Rise = Either<AsCuPy, Computed<Value>, double>;

  struct Segment {
    double x0, x1, y0, y1;

    CUOPS_INLINE double from(double x, double knot, double value) const {
      const double slope = double(Rise(y1) - Rise(y0)) / (x1 - x0);
      return AsCuPy ? math::fma(slope, x - knot, value) : slope * (x - knot) + value;
    }
    CUOPS_INLINE double at(double x) const {
      const double inside = from(x, x0, y0);
      return x >= x1 ? y1 : x <= x0 ? y0 : inside;
    }
    // An infinite end gives NaN from one side, but perhaps not from the other.
    CUOPS_INLINE double mended(double x, double y) const {
      if (y == y || x != x || x >= x1 || x <= x0) return x != x ? x : y;
      const double other = from(x, x1, y1);
      return other != other && y0 == y1 ? y0 : other;
    }
  };

  static CUOPS_INLINE i64 end_of_segment(i64 position, i64 count) { return position + (position == 0) - (position == count); }

  static CUOPS_INLINE Segment segment(i64 knots, i64 values, i64 end) {
    return {entry_of<double, Knot>(knots, end - 1), entry_of<double, Knot>(knots, end),
            entry_of<double, Value>(values, end - 1), entry_of<double, Value>(values, end)};
  }

  CUOPS_INLINE double operator()(i64 knots, i64 values, i64 inner, double x) const {
    const i64 count = inner + 2, position = Finder{}(knots, count - 1, x);
    const Segment found = segment(knots, values, end_of_segment(position, count));
    return position == 0 ? found.y0 : found.mended(x, found.at(x));
  }

  template <int N>
  static CUOPS_INLINE bool line_shortcut(
      double (&ys)[N], const i64 (&knots)[N], const i64 (&values)[N], const i64 (&inner)[N], const double (&xs)[N]) {
    const i64 count = inner[0] + 2;
    i64 positions[N], nans = 0;
    if (skips_line(Finder::find_line(positions, knots[0], count, xs))) {
      const Segment shared = segment(knots[0], values[0], end_of_segment(positions[0], count));
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) ys[k] = shared.at(xs[k]);
    } else {
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) positions[k] = end_of_segment(positions[k], count);
      Segment found[N];
      for (int k = 0; k < N; ++k) found[k] = segment(knots[0], values[0], in_register(positions[k]));
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) ys[k] = found[k].at(xs[k]);
    }
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) nans += ys[k] != ys[k];
    if (skips_line(nans == 0)) return true;
    CUOPS_KEEP_LOOP
    for (int k = 0; k < N; ++k) {
      const Segment found = segment(knots[0], values[0], end_of_segment(positions[k], count));
      ys[k] = found.mended(xs[k], ys[k]);
    }
    return true;
  }
};
template <class Knot, class Value, bool AsCuPy>
constexpr bool has_line_shortcut<Interpolate<Knot, Value, AsCuPy>, i64, i64, i64, double> = lines_are_simd;

}  // namespace cuops
