// Factors<T, D, W, N>: a row of D numbers, spread over the registers of W lanes in lines of N.
#pragma once

#include "core/cast.cuh"
#include "core/group.cuh"

namespace cuops {

// N divides D, and rows are dense. Places past the end hold 0, so arithmetic needs no bounds.
template <class T, int D, int W, int N>
struct Factors {
  static constexpr int lines = (D + W * N - 1) / (W * N);
  static constexpr int size = lines * N;
  T at[size];

  // Calls `visit(place, column)` for the start of each line that this lane has.
  template <class Visit>
  static CUOPS_INLINE void each_line(u32 lane, Visit visit) {
    CUOPS_UNROLL
    for (int line = 0; line < lines; ++line) {
      const u32 column = (lane + line * W) * N;
      if (D % (W * N) == 0 || column < D) visit(line * N, column);
    }
  }

  CUOPS_INLINE void clear() {
    CUOPS_UNROLL
    for (int k = 0; k < size; ++k) at[k] = 0;
  }

  template <class Stored = T>
  CUOPS_INLINE void load_row(const char* table, u64 row, u32 lane) {
    if constexpr (D % (W * N) != 0) clear();
    each_line(lane, [&](int place, u32 column) CUOPS_LAMBDA {
      Line<Stored, N> raw;
      load_into<Aligned<sizeof(raw)>>(raw, table + row * (D * sizeof(Stored)) + column * sizeof(Stored));
      const auto& line = cast_line<T>(raw);
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) at[place + k] = line.at[k];
    });
  }

  template <class Stored = T>
  CUOPS_INLINE void store_row(char* table, u64 row, u32 lane) const {
    each_line(lane, [&](int place, u32 column) CUOPS_LAMBDA {
      Line<T, N> line;
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) line.at[k] = at[place + k];
      store<Aligned<N * sizeof(Stored)>>(table + row * (D * sizeof(Stored)) + column * sizeof(Stored), cast_line<Stored>(line));
    });
  }

  // Adds `scale` times this to a row that other threads may be adding to. Unless it is atomic, one of two additions at
  // the same moment may be lost.
  template <bool IsAtomic>
  CUOPS_INLINE void add_to_row(char* table, u64 row, u32 lane, T scale) const {
    if constexpr (IsAtomic) {
      each_line(lane, [&](int place, u32 column) CUOPS_LAMBDA {
        CUOPS_UNROLL
        for (int k = 0; k < N; ++k) atomic_add(reinterpret_cast<T*>(table) + row * D + column + k, scale * at[place + k]);
      });
    } else {
      Factors sum;
      sum.load_row(table, row, lane);
      CUOPS_UNROLL
      for (int k = 0; k < size; ++k) sum.at[k] += scale * at[k];
      sum.store_row(table, row, lane);
    }
  }

  // this = keep * this + scale * other
  CUOPS_INLINE void blend(T keep, T scale, const Factors& other) {
    CUOPS_UNROLL
    for (int k = 0; k < size; ++k) at[k] = math::fma(scale, other.at[k], keep * at[k]);
  }

  CUOPS_INLINE void add(T scale, const Factors& other) {
    CUOPS_UNROLL
    for (int k = 0; k < size; ++k) at[k] = math::fma(scale, other.at[k], at[k]);
  }

  // This lane's part of the dot product. Many numbers are summed in several chains, which can overlap.
  CUOPS_INLINE T partial_dot(const Factors& other) const {
    constexpr int chains = size >= 32 ? 16 : size >= 16 ? 8 : 1, whole = size / chains * chains;
    Line<T, chains> sums;
    fill(sums, T(0));
    CUOPS_UNROLL
    for (int first = 0; first < whole; first += chains) {
      CUOPS_UNROLL
      for (int k = 0; k < chains; ++k) sums.at[k] = math::fma(at[first + k], other.at[first + k], sums.at[k]);
    }
    T sum = fold(sums, Plus{});
    CUOPS_UNROLL
    for (int k = whole; k < size; ++k) sum = math::fma(at[k], other.at[k], sum);
    return sum;
  }
};

// Several numbers that a group sums in one exchange.
template <class T, int Count>
struct Several {
  T at[Count];

  CUOPS_INLINE Several operator+(Several other) const {
    CUOPS_UNROLL
    for (int k = 0; k < Count; ++k) other.at[k] += at[k];
    return other;
  }
};

}  // namespace cuops
