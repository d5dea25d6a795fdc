// Several maps in one launch: a large one on its usual path, and then further blocks for small ones, called boxes,
// such as the rows and corners of a boundary. None touches what another writes.
//
// A box is described by a table and not by template arguments, and its elements are taken one by one. So all boxes
// that have one functor, which is called their kind, share one short piece of code.
#pragma once

#include "core/indexing.cuh"
#include "kernels/map.cuh"

namespace cuops {

// An operand that is an array in some boxes, and a number in others.
template <class Op>
struct OrValue : Op {};
template <class Op> inline constexpr bool may_be_value = false;
template <class Op> inline constexpr bool may_be_value<OrValue<Op>> = true;

// Where the operands of a box are, from the first element that a thread takes.
template <int Count>
struct BoxOperands {
  Slot slots[Count];
  bool is_number[Count];
  char* first[Count];
  i64 steps[Count];
};

// One element of a box, which is its own share and cursor.
template <int Count>
struct BoxElement {
  const BoxOperands<Count>& operands;
  i64 step;

  CUOPS_INLINE const BoxElement& line(int) const { return *this; }
  template <class... Fetched> CUOPS_INLINE void arrange(Fetched&...) const {}
  CUOPS_INLINE bool inside() const { return true; }
  CUOPS_INLINE bool holds(int) const { return true; }
  CUOPS_INLINE bool within_row() const { return true; }
  template <class Op> CUOPS_INLINE const Slot& slot() const { return operands.slots[Op::slot]; }
  template <class Op> CUOPS_INLINE char* address(int) const { return operands.first[Op::slot] + step * operands.steps[Op::slot]; }

  template <class Op>
  CUOPS_INLINE Lines<Op, 1, 1> fetch() const {
    Lines<Op, 1, 1> lines;
    if (may_be_value<Op> && !lines_are_simd && operands.is_number[Op::slot]) {
      lines.at[0].at[0] = bit_cast<typename Op::Stored>(slot<Op>().value);
    } else {
      load_line<Op>(lines.at[0], *this);
    }
    return lines;
  }
};

// A CPU's compiler takes far longer over one function with all kinds than over a function for each.
template <class Kind, int Count>
CUOPS_OUTLINED void walk_box(const BoxOperands<Count>& __restrict operands, i64 count) {
  CUOPS_KEEP_LOOP
  for (i64 step = 0; skips_line(step < count); ++step) Kind::template run<1, 1>(BoxElement<Count>{operands, step});
}

// A thread takes up to `Run` elements along a box's first axis. The slots from `Arrays` on hold numbers.
template <class Main, class Index, int Rank, int Run, int MostOperands, int Arrays, int Slots, int Boxes, int Entries,
          int Views, class... Kinds>
struct SeveralMaps {
  static constexpr int block_size = Main::block_size;

  struct Box { Index end_block, kind, first_entry, extents[Rank]; };
  // An operand of a box. Many have the same array and strides, and differ only in their offsets.
  struct Entry { Index offset, view; };
  struct View { Index slot, strides[Rank]; };

  struct Args {
    Slot slots[Slots];
    typename Main::Args main;
    Index main_blocks;
    Box boxes[Boxes];
    Entry entries[Entries];
    View views[Views];
  };

  template <int Count>
  static CUOPS_INLINE void locate(BoxOperands<Count>& found, int count, const Args& args, const Box& box, const Index (&at)[Rank]) {
    CUOPS_UNROLL
    for (int operand = 0; operand < count; ++operand) {
      const Entry& entry = args.entries[box.first_entry + operand];
      const View& view = args.views[entry.view];
      Index offset = entry.offset;
      CUOPS_UNROLL
      for (int axis = 0; axis < Rank; ++axis) offset += at[axis] * view.strides[axis];
      found.slots[operand] = args.slots[view.slot];
      found.is_number[operand] = view.slot >= Arrays;
      found.steps[operand] = as_offset(view.strides[0]);
      // A CPU reads a number as an array without strides, which saves a branch for each element.
      const bool is_here = lines_are_simd && found.is_number[operand];
      found.first[operand] = is_here ? reinterpret_cast<char*>(&found.slots[operand]) : found.slots[operand].pointer + as_offset(offset);
    }
  }

  // A GPU keeps the operands in registers, so each kind has its own code to find them.
  template <class Kind>
  static CUOPS_INLINE void run_element(const Args& args, const Box& box, const Index (&at)[Rank]) {
    BoxOperands<Kind::operands> operands;
    locate(operands, Kind::operands, args, box, at);
    Kind::template run<1, 1>(BoxElement<Kind::operands>{operands, 0});
  }

  static CUOPS_INLINE void run(const Args& args, Block<block_size> block) {
    if (block.index < args.main_blocks) return Main::run(args.main, block);
    Index first_block = args.main_blocks;
    int number = 0;
    CUOPS_KEEP_LOOP
    for (; block.index >= args.boxes[number].end_block; ++number) first_block = args.boxes[number].end_block;
    const Box& box = args.boxes[number];

    Index at[Rank], rest = (Index(block.index) - first_block) * block_size + block.rank();
    CUOPS_UNROLL
    for (int axis = 0; axis < Rank; ++axis) {
      const Index count = axis ? box.extents[axis] : (box.extents[0] + Run - 1) / Run;
      at[axis] = rest % count * (axis ? 1 : Run);
      rest /= count;
    }
    if (rest) return;
    Index kind = 0;
    if constexpr (Run == 1) {
      ((box.kind == kind++ ? run_element<Kinds>(args, box, at) : void()), ...);
    } else {
      constexpr int counts[] = {Kinds::operands...};
      BoxOperands<MostOperands> operands;
      locate(operands, counts[box.kind], args, box, at);
      const i64 count = box.extents[0] - at[0] < Run ? box.extents[0] - at[0] : Run;
      ((box.kind == kind++ ? walk_box<Kinds>(operands, count) : void()), ...);
    }
  }
};

}  // namespace cuops
