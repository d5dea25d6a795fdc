// An operand of a map, and how a line of it is read or written.
//
// A cursor says where one line lies. It has:
//   slot<Op>()       the operand's pointer or value
//   address<Op>(k)   the address of the line's element k
//   stride<Op>()     the bytes from one element of a row to the next
//   within_row()     whether the whole line lies in one row
//   holds(k)         for a line that does not, whether its element k exists
#pragma once

#include "core/line.cuh"

namespace cuops {

// How an operand lies along a line.
enum class Access {
  Absent,    // stands for a mask that was not given
  Value,     // a scalar in the argument record
  Constant,  // one element in memory, for the whole launch
  Dense,     // contiguous across rows too: its offset is the flat index
  Forward,   // contiguous within a row
  Backward,  // contiguous within a row, in reverse
  Repeated,  // one element for each row
  Strided,   // anything else
  Staged,    // contiguous across the lines, and turned in a shared-memory tile
  Interleaved,  // contiguous across all of a thread's lines, and then along them
};

union Slot {
  char* pointer;
  u64 value[2];
};

// Stands for the stored type of 0, 1, 2 and so on as i64, an array at address 0 that is never read.
struct Counter;
// Stands for the stored type of an array that gives each element's address as i64, and is not read.
struct Address;

// Elements are kept in memory as Stored, and cast to or from Loop, the type the operation is defined on.
// A line of an Interleaved operand has every Period-th element.
template <int SlotNumber, class StoredType, class LoopType, Access How, int Modulus = 1, int Skew = 0, int Period = 1>
struct Operand {
  static constexpr int slot = SlotNumber, period = Period;
  static constexpr Access access = How;
  static constexpr bool counts = is_same<StoredType, Counter>;
  static constexpr bool locates = is_same<StoredType, Address>;
  using Stored = Either<counts || locates, i64, StoredType>;
  static constexpr int staged_bytes = How == Access::Staged ? sizeof(Stored) : 0;
  using Loop = LoopType;
  using ElementAlignment = typename Aligned<Modulus, Skew>::template Element<Stored>;
  static constexpr int step_bytes = How == Access::Forward || How == Access::Interleaved ? Period * sizeof(Stored) : 0;
  template <int N> using LineAlignment = Either<N == 1, ElementAlignment, Aligned<Modulus, Skew>>;
};

using NoMask = Operand<0, boolean, boolean, Access::Absent>;

template <class Op, int N, class Cursor>
CUOPS_INLINE const char* address_of(const Cursor& cursor, int k) {
  if constexpr (Op::access == Access::Constant) return cursor.template slot<Op>().pointer;
  else if constexpr (Op::access == Access::Dense || N == 1) return cursor.template address<Op>(0) + k * sizeof(typename Op::Stored);
  else if (cursor.within_row()) return cursor.template address<Op>(0) + k * i64(cursor.template stride<Op>());
  else return cursor.template address<Op>(cursor.holds(k) ? k : 0);
}

template <class Op, class Cursor, class T, int N>
CUOPS_INLINE void load_line(Line<T, N>& line, const Cursor& cursor) {
  using Whole = typename Op::template LineAlignment<N>;
  using Single = typename Op::ElementAlignment;
  if constexpr (Op::access == Access::Absent) {
    return;
  } else if constexpr (Op::access == Access::Value) {
    fill(line, bit_cast<T>(cursor.template slot<Op>().value));
  } else if constexpr (Op::counts || Op::locates) {
    constexpr int shift = Op::counts ? 3 : 0;
    if constexpr (lines_are_simd && N > 1) {
      // Element by element, GCC would build the line on the stack, and then wait to read it back whole.
      if (Op::access == Access::Dense || cursor.within_row()) {
        i64 count = i64(address_of<Op, N>(cursor, 0)) >> shift;
        const i64 step = (i64(address_of<Op, N>(cursor, 1)) >> shift) - count;
        CUOPS_EACH_ELEMENT
        for (int k = 0; k < N; ++k, count += step) line.at[k] = count;
        return;
      }
    }
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) line.at[k] = i64(address_of<Op, N>(cursor, k)) >> shift;
  } else if constexpr (Op::access == Access::Constant) {
    fill(line, load<T, Single>(cursor.template slot<Op>().pointer));
  } else if constexpr (Op::access == Access::Dense || N == 1) {
    load_into<Whole>(line, cursor.template address<Op>(0));
  } else if (cursor.within_row()) {
    const char* first = cursor.template address<Op>(0);
    if constexpr (Op::access == Access::Forward || Op::access == Access::Staged) {
      load_into<Whole>(line, first);
    } else if constexpr (Op::access == Access::Backward) {
      reverse_into(line, load<Line<T, N>, Whole>(first - (N - 1) * sizeof(T)));
    } else if constexpr (Op::access == Access::Repeated) {
      fill(line, load<T, Single>(first));
    } else {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) line.at[k] = load<T, Single>(first + k * cursor.template stride<Op>());
    }
  } else {
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) line.at[k] = load<T, Single>(cursor.template address<Op>(cursor.holds(k) ? k : 0));
  }
}

// Elements that a mask leaves out are not written at all, so another writer may own them.
template <class Op, class Mask, class Cursor, class T, int N>
CUOPS_INLINE void store_line(const Cursor& cursor, const Line<T, N>& line, const Line<boolean, N>& mask) {
  constexpr bool masked = Mask::access != Access::Absent;
  if (!masked && (Op::access == Access::Dense || (Op::access == Access::Forward && cursor.within_row()))) {
    store<typename Op::template LineAlignment<N>>(cursor.template address<Op>(0), line);
  } else {
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) {
      if (!cursor.holds(k) || (masked && !mask.at[k].bits)) continue;
      store<typename Op::ElementAlignment>(cursor.template address<Op>(k), line.at[k]);
    }
  }
}

}  // namespace cuops
