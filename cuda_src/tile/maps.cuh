// Maps over tiles in shared memory, run by a group of threads. The destination comes first.
//
//   using Group = cuops::tile::Group<256>;
//   __shared__ cuops::tile::Tile<float, 32, 64> scores;
//   Group::sub_row(scores, scores, maxima);
//
// Every thread of the group makes each call. No call has a barrier, and element (row, column) of tiles
// of one shape always belongs to the same thread. So a chain of maps needs none, but a vector, or a tile
// that is used in any other way, needs one between its writing and its reading.
#pragma once

#include "core/cast.cuh"
#include "functors/elementary.cuh"
#include "functors/neural.cuh"
#include "functors/parts.cuh"
#include "tile/shared.cuh"

namespace cuops::tile {

// Size neighbouring threads of a one-dimensional block, starting at a multiple of Size.
// A functor gets 16-bit floats as float, and what it returns is cast to the destination's type.
template <int Size>
struct Group {
  static CUOPS_INLINE int rank() { return Block<Size>{}.rank() % Size; }

  template <class D, int Rows, int Columns, class S, int SourceRows, int SourceColumns, class Functor>
  static CUOPS_INLINE void unary_map(Tile<D, Rows, Columns>& dst, const Tile<S, SourceRows, SourceColumns>& src,
                                     Functor fn) {
    static_assert(Rows == SourceRows && Columns == SourceColumns, "the tiles' shapes differ");
    generate(dst, [&](int row, int column) { return fn(computed(src.at[row][column])); });
  }

  template <class D, int Rows, int Columns, class Lhs, class R, int RhsRows, int RhsColumns, class Functor>
  static CUOPS_INLINE void bin_map(Tile<D, Rows, Columns>& dst, const Lhs& lhs,
                                   const Tile<R, RhsRows, RhsColumns>& rhs, Functor fn) {
    static_assert(Rows == RhsRows && Columns == RhsColumns, "the tiles' shapes differ");
    combine(dst, lhs, fn, [&](int row, int column) { return rhs.at[row][column]; });
  }

  template <class D, int Rows, int Columns, class Lhs, class Scalar, class Functor>
  static CUOPS_INLINE void bin_map(Tile<D, Rows, Columns>& dst, const Lhs& lhs, const Scalar& rhs, Functor fn) {
    combine(dst, lhs, fn, [&](int, int) { return rhs; });
  }

  template <class D, int Rows, int Columns, class Source, class V, int Length, class Functor>
  static CUOPS_INLINE void row_map(Tile<D, Rows, Columns>& dst, const Source& src, const Vector<V, Length>& values,
                                   Functor fn) {
    static_assert(Length == Rows, "the vector must have one value for each row");
    combine(dst, src, fn, [&](int row, int) { return values.at[row]; });
  }

  template <class D, int Rows, int Columns, class Source, class V, int Length, class Functor>
  static CUOPS_INLINE void col_map(Tile<D, Rows, Columns>& dst, const Source& src, const Vector<V, Length>& values,
                                   Functor fn) {
    static_assert(Length == Columns, "the vector must have one value for each column");
    combine(dst, src, fn, [&](int, int column) { return values.at[column]; });
  }

  template <class T, int Rows, int Columns, class Scalar>
  static CUOPS_INLINE void fill(Tile<T, Rows, Columns>& dst, Scalar value) {
    generate(dst, [&](int, int) { return value; });
  }

  template <class Destination> static CUOPS_INLINE void zero(Destination& dst) { fill(dst, 0); }
  template <class Destination> static CUOPS_INLINE void one(Destination& dst) { fill(dst, 1); }
  template <class Destination> static CUOPS_INLINE void pos_infty(Destination& dst) { fill(dst, infinity(dst)); }
  template <class Destination> static CUOPS_INLINE void neg_infty(Destination& dst) { fill(dst, -infinity(dst)); }

  template <class D, int Rows, int Columns, class V, int Length>
  static CUOPS_INLINE void broadcast_row(Tile<D, Rows, Columns>& dst, const Vector<V, Length>& values) {
    static_assert(Length == Rows, "the vector must have one value for each row");
    generate(dst, [&](int row, int) { return values.at[row]; });
  }

  template <class D, int Rows, int Columns, class V, int Length>
  static CUOPS_INLINE void broadcast_col(Tile<D, Rows, Columns>& dst, const Vector<V, Length>& values) {
    static_assert(Length == Columns, "the vector must have one value for each column");
    generate(dst, [&](int, int column) { return values.at[column]; });
  }

  template <class D, int Rows, int Columns, class S, int SourceRows, int SourceColumns>
  static CUOPS_INLINE void copy(Tile<D, Rows, Columns>& dst, const Tile<S, SourceRows, SourceColumns>& src) {
    static_assert(Rows == SourceRows && Columns == SourceColumns, "the tiles' shapes differ");
    generate(dst, [&](int row, int column) { return src.at[row][column]; });
  }

#define CUOPS_NAMED_MAP(name, generic, Functor)                                           \
  template <class Destination, class... Operands>                                         \
  static CUOPS_INLINE void name(Destination& dst, const Operands&... operands) {          \
    generic(dst, operands..., Functor{});                                                 \
  }
  CUOPS_NAMED_MAP(exp, unary_map, Exp)
  CUOPS_NAMED_MAP(exp2, unary_map, Exp2)
  CUOPS_NAMED_MAP(log, unary_map, Log)
  CUOPS_NAMED_MAP(abs, unary_map, Abs)
  CUOPS_NAMED_MAP(relu, unary_map, Relu)
  CUOPS_NAMED_MAP(add, bin_map, Add)
  CUOPS_NAMED_MAP(sub, bin_map, Subtract)
  CUOPS_NAMED_MAP(mul, bin_map, Multiply)
  CUOPS_NAMED_MAP(div, bin_map, Quotient)
  CUOPS_NAMED_MAP(max, bin_map, Maximum)
  CUOPS_NAMED_MAP(min, bin_map, Minimum)
  CUOPS_NAMED_MAP(add_row, row_map, Add)
  CUOPS_NAMED_MAP(sub_row, row_map, Subtract)
  CUOPS_NAMED_MAP(mul_row, row_map, Multiply)
  CUOPS_NAMED_MAP(div_row, row_map, Quotient)
  CUOPS_NAMED_MAP(add_col, col_map, Add)
  CUOPS_NAMED_MAP(sub_col, col_map, Subtract)
  CUOPS_NAMED_MAP(mul_col, col_map, Multiply)
  CUOPS_NAMED_MAP(div_col, col_map, Quotient)
#undef CUOPS_NAMED_MAP

  // Between a tile and the top left `rows` by `columns` of a matrix whose rows are `stride` elements apart.
  // Loading sets the rest of the tile to 0.
  template <class T, int Rows, int Columns, class S>
  static CUOPS_INLINE void load(Tile<T, Rows, Columns>& dst, const S* src, i64 stride, i64 rows = Rows,
                                i64 columns = Columns) {
    generate(dst, [&](int row, int column) {
      return row < rows && column < columns ? src[row * stride + column] : S{};
    });
  }

  template <class D, class T, int Rows, int Columns>
  static CUOPS_INLINE void store(D* dst, const Tile<T, Rows, Columns>& src, i64 stride, i64 rows = Rows,
                                 i64 columns = Columns) {
    for_own<Rows, Columns>([&](int row, int column) {
      if (row < rows && column < columns) dst[row * stride + column] = cast<D>(src.at[row][column]);
    });
  }

  template <class T, int Length, class S>
  static CUOPS_INLINE void load(Vector<T, Length>& dst, const S* src, i64 length = Length) {
    for_own<1, Length>([&](int, int index) { dst.at[index] = cast<T>(index < length ? src[index] : S{}); });
  }

 private:
  // On the host, integers divide to float64. A tile keeps its type, and so cannot follow.
  struct Quotient {
    template <class T>
    CUOPS_INLINE T operator()(T a, T b) const {
      static_assert(is_float<T> || is_complex<T>, "div takes floats; for integers use bin_map with FloorDivide");
      return a / b;
    }
  };

  template <class T> static CUOPS_INLINE Computed<T> computed(T x) { return cast<Computed<T>>(x); }

  template <class T, int Rows, int Columns>
  static CUOPS_INLINE float infinity(const Tile<T, Rows, Columns>&) {
    static_assert(!is_integer<T> && !is_same<T, boolean>, "the tile's type has no infinity");
    return bit_cast<float>(0x7f800000u);
  }

  // Neighbouring threads take neighbouring elements: no bank conflicts, and coalesced global accesses.
  template <int Rows, int Columns, class Visit>
  static CUOPS_INLINE void for_own(Visit visit) {
    for (u32 index = rank(); index < Rows * Columns; index += Size) visit(int(index / Columns), int(index % Columns));
  }

  template <class T, int Rows, int Columns, class Value>
  static CUOPS_INLINE void generate(Tile<T, Rows, Columns>& dst, Value value) {
    for_own<Rows, Columns>([&](int row, int column) { dst.at[row][column] = cast<T>(value(row, column)); });
  }

  // The second operand is cast to the type that the first is computed in.
  template <class D, int Rows, int Columns, class S, int SourceRows, int SourceColumns, class Functor, class Other>
  static CUOPS_INLINE void combine(Tile<D, Rows, Columns>& dst, const Tile<S, SourceRows, SourceColumns>& src,
                                   Functor fn, Other other) {
    static_assert(Rows == SourceRows && Columns == SourceColumns, "the tiles' shapes differ");
    generate(dst, [&](int row, int column) {
      return fn(computed(src.at[row][column]), cast<Computed<S>>(other(row, column)));
    });
  }
};

}  // namespace cuops::tile
