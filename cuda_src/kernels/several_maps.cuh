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

// A thread takes up to `Run` elements along a box's first axis. The slots from `Arrays` on hold numbers.
template <class Main, class Index, int Rank, int Run, int Arrays, int Slots, int Boxes, int Entries, int Views, class... Kinds>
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

  // One element of a box, which is its own share and cursor.
  template <int Operands>
  struct Element {
    const Args& args;
    Index slots[Operands];
    char* first[Operands];
    i64 steps[Operands], step;

    CUOPS_INLINE const Element& line(int) const { return *this; }
    template <class... Fetched> CUOPS_INLINE void arrange(Fetched&...) const {}
    CUOPS_INLINE bool inside() const { return true; }
    CUOPS_INLINE bool holds(int) const { return true; }
    CUOPS_INLINE bool within_row() const { return true; }
    template <class Op> CUOPS_INLINE const Slot& slot() const { return args.slots[slots[Op::slot]]; }
    template <class Op> CUOPS_INLINE char* address(int) const { return first[Op::slot] + step * steps[Op::slot]; }

    template <class Op>
    CUOPS_INLINE Lines<Op, 1, 1> fetch() const {
      Lines<Op, 1, 1> lines;
      if (may_be_value<Op> && !lines_are_simd && slots[Op::slot] >= Arrays) {
        lines.at[0].at[0] = bit_cast<typename Op::Stored>(slot<Op>().value);
      } else {
        load_line<Op>(lines.at[0], *this);
      }
      return lines;
    }
  };

  template <class Operation>
  static CUOPS_INLINE void walk(const Args& args, const Box& box, const Index (&at)[Rank]) {
    Element<Operation::operands> element{args};
    // A CPU reads a number as an array without strides, which saves a branch for each element.
    Slot numbers[Operation::operands];
    CUOPS_UNROLL
    for (int operand = 0; operand < Operation::operands; ++operand) {
      const Entry& entry = args.entries[box.first_entry + operand];
      const View& view = args.views[entry.view];
      Index offset = entry.offset;
      CUOPS_UNROLL
      for (int axis = 0; axis < Rank; ++axis) offset += at[axis] * view.strides[axis];
      element.slots[operand] = view.slot;
      element.steps[operand] = as_offset(view.strides[0]);
      element.first[operand] = args.slots[view.slot].pointer + as_offset(offset);
      if (lines_are_simd && Arrays < Slots && view.slot >= Arrays) {
        numbers[operand] = args.slots[view.slot];
        element.first[operand] = reinterpret_cast<char*>(&numbers[operand]);
      }
    }
    const i64 count = box.extents[0] - at[0] < Run ? box.extents[0] - at[0] : Run;
    CUOPS_KEEP_LOOP
    do {
      Operation::template run<1, 1>(element);
    } while (Run > 1 && skips_line(++element.step < count));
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
    ((box.kind == kind++ ? walk<Kinds>(args, box, at) : void()), ...);
  }
};

}  // namespace cuops
