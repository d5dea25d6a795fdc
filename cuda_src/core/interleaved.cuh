// How a GPU thread loads several very short rows that lie one after another, as a line for each place in a row.
#pragma once

#include "core/operand.cuh"

namespace cuops {

// All of a thread's lines at once. Where they start is only known at run time, as a last line may start early.
template <class Op, class T, int N>
CUOPS_INLINE void load_interleaved(Line<T, N> (&lines)[Op::period], const char* first) {
  Line<T, N * Op::period> all;
  constexpr int word = least<sizeof(all) & (0 - sizeof(all)), widest_word>;
  if (reinterpret_cast<u64>(first) % word == 0) load_into<Aligned<word>>(all, first);
  else load_into<typename Op::ElementAlignment>(all, first);
  CUOPS_UNROLL
  for (int k = 0; k < N * Op::period; ++k) lines[k % Op::period].at[k / Op::period] = all.at[k];
}

}  // namespace cuops
