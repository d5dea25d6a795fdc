// Cutting rows into lines, and sharing rows, or parts of long ones, among groups.
#pragma once

#include "core/cast.cuh"
#include "core/group.cuh"
#include "core/indexing.cuh"
#include "core/operand.cuh"

namespace cuops {

// What a row has besides whole lines. A head brings each row to alignment, whatever its length.
enum class Edges { None, Tail, HeadAndTail };

// The elements outside whole lines are called edges, and are taken one at a time.
template <class Index, int N, Edges Has>
struct RowCut {
  static constexpr int most_edges = Has == Edges::None ? 0 : Has == Edges::Tail ? N - 1 : 2 * N - 2;
  Index head, lines, edges;

  template <class T>
  static CUOPS_INLINE RowCut of(const char* first, Index length) {
    Index head = 0;
    if constexpr (Has == Edges::HeadAndTail) {
      constexpr u32 word = least<N * sizeof(T), widest_word>;
      head = lesser<Index>((0u - u32(reinterpret_cast<u64>(first))) % word / sizeof(T), length);
    }
    const Index lines = (length - head) / N;
    return {head, lines, Has == Edges::None ? 0 : length - lines * N};
  }

  CUOPS_INLINE Index line_start(Index line) const { return head + line * N; }
  CUOPS_INLINE Index edge_at(Index edge) const { return edge < head ? edge : edge + lines * N; }
};

// A task is one split of one row. The host's half is in cuops/kernels/rows.py.
template <class Index>
struct RowTasks {
  Divisor<Index> splits;
  Index count, lines_per_split, length;

  struct Task {
    bool exists;
    Index number, row, split;
  };

  template <class Group>
  CUOPS_INLINE Task of(const Group& group) const {
    const Index wanted = group.template number<Index>(), number = lesser<Index>(wanted, count - 1);
    const Index row = splits.divide(number);
    return {wanted < count, number, row, number - row * splits.value};
  }

  CUOPS_INLINE bool is_split() const { return splits.value > 1; }
  CUOPS_INLINE Index first_line(const Task& task) const { return task.split * lines_per_split; }
  CUOPS_INLINE Index end_line(const Task& task, Index lines) const {
    return task.exists ? lesser<Index>(first_line(task) + lines_per_split, lines) : 0;
  }
};

// Element `index` of a one-dimensional operand, or the scalar that stands for all of them.
template <class Op>
CUOPS_INLINE Computed<typename Op::Loop> element_of(const Slot& slot, i64 stride, i64 index) {
  using Stored = typename Op::Stored;
  if constexpr (Op::access == Access::Value) return cast<Computed<typename Op::Loop>>(bit_cast<Stored>(slot.value));
  else return cast<Computed<typename Op::Loop>>(load<Stored, typename Op::ElementAlignment>(slot.pointer + index * stride));
}

// The line of N elements that starts at element `first` of a contiguous row.
template <class Op, class T, int N>
CUOPS_INLINE void load_from_row(Line<T, N>& line, const char* row, u64 first) {
  load_into<typename Op::template LineAlignment<N>>(line, row + first * sizeof(T));
}

template <class Op, class Value, int N>
CUOPS_INLINE void store_in_row(char* row, u64 first, const Line<Value, N>& line) {
  using Stored = typename Op::Stored;
  store<typename Op::template LineAlignment<N>>(row + first * sizeof(Stored), cast_line<Stored>(line));
}

}  // namespace cuops
