// What both solvers of the ALS step share. With Y the other side's factors, a row's system is
//   (Y'Y + regularization I + sum of (c - 1) y y') x = sum of c p y,
// over its entries r, where c = 1 + alpha |r| and p = (r > 0).
#pragma once

#include "core/group.cuh"
#include "core/operand.cuh"

namespace cuops {

// The host's plan lists whole rows, longest first; then split rows; then the pieces of those.
struct AlsTask {
  // The row and its entries; a split row and its pieces; or a split row's number and a piece's entries.
  u64 owner, first, end;
};

struct AlsArgs {
  enum { factors, gram, start, items, ratings, tasks, regularization, alpha, out, failures, workspace, slot_count };
  Slot slots[slot_count];
  double tolerance;
  u64 whole_rows, split_rows, pieces, stage, round, rounds, blocks, entries;

  CUOPS_INLINE AlsTask task(u64 number) const { return read<AlsTask>(slots[tasks].pointer, number); }
  CUOPS_INLINE u64 item(u64 entry) const { return read<i32>(slots[items].pointer, entry); }
  template <class T> CUOPS_INLINE T number(int slot) const { return bit_cast<T>(slots[slot].value); }
};

template <class T>
struct Confidence {
  T extra, target;  // c - 1 and c p

  template <class Rating>
  static CUOPS_INLINE Confidence of(const AlsArgs& args, u64 entry) {
    const Rating rating = read<Rating>(args.slots[AlsArgs::ratings].pointer, entry);
    const T extra = args.number<T>(AlsArgs::alpha) * T(math::fabs(rating));
    return {extra, rating > 0 ? 1 + extra : T(0)};
  }
};

}  // namespace cuops
