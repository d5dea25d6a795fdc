// What every path of the map family shares: a thread loads all its lines, then computes and stores.
// An output may be an input too, so the compiler cannot make that order itself.
//
// A functor takes one element of each input. It returns its result, or, if there are several,
// takes them as references after the inputs.
#pragma once

#include "core/cast.cuh"
#include "core/operand.cuh"

namespace cuops {

template <class Op, int N, int Unroll>
struct Lines {
  Line<typename Op::Stored, N> at[Unroll];
};

// For a walk through memory in steps of `Bytes`. A CPU's own prefetcher stops at the end of each page, and a costly
// functor leaves it no room to run ahead. On an EPYC, 2 KiB ahead did as well as 4.
constexpr int bytes_ahead = 2048;

template <int Bytes>
CUOPS_INLINE void prefetch_stream(const char* first) {
  if constexpr (looks_ahead && Bytes >= 32) {
    for (int line = 0; line < Bytes; line += 64) prefetch(first + bytes_ahead + line);
  }
}

// `share.line(u)` is a cursor for the thread's line u.
template <class Op, int N, int Unroll, class Share>
CUOPS_INLINE Lines<Op, N, Unroll> load_lines(const Share& share) {
  Lines<Op, N, Unroll> lines;
  CUOPS_UNROLL
  for (int u = 0; u < Unroll; ++u) {
    const auto cursor = share.line(u);
    if (cursor.inside()) load_line<Op>(lines.at[u], cursor);
  }
  return lines;
}

template <class Functor, class T, int N, class... In>
CUOPS_INLINE bool took_line_shortcut(Line<T, N>& out, const Line<In, N>&... in) {
  if constexpr (has_line_shortcut<Functor, In...>) return Functor::line_shortcut(out.at, in.at...);
  else return false;
}

// SIMD computes both sides of a branch, so there a shortcut is chosen for the whole line.
template <class Functor, class T, int N, class... In>
CUOPS_OUTLINED void apply_with_shortcut(Line<T, N>& __restrict out, const Line<In, N>&... in) {
  if (skips_line(took_line_shortcut<Functor>(out, in...))) return;
  BitsOf<T> cheap = 0;
  CUOPS_EACH_ELEMENT
  for (int k = 0; k < N; ++k) cheap += Functor::takes_shortcut(in.at[k]...);
  if (!skips_line(cheap == N)) {
    if constexpr (calls_simd_library<Functor, T>) Functor::in_simd(out.at, in.at...);
    else for (int k = 0; k < N; ++k) out.at[k] = Functor{}(in.at[k]...);
  }
  if (skips_line(cheap == 0)) return;
  CUOPS_EACH_ELEMENT
  for (int k = 0; k < N; ++k) {
    const T shortcut = Functor::shortcut(in.at[k]...), costly = out.at[k];
    out.at[k] = Functor::takes_shortcut(in.at[k]...) ? shortcut : costly;
  }
}

template <class Functor, class T, int N, class... In>
CUOPS_INLINE void apply_to_line(Line<T, N>& out, const Line<In, N>&... in) {
  if constexpr (works_on_lines<Functor>) {
    Functor{}(in..., out);
  } else if constexpr (lines_are_simd && has_shortcut<Functor, In...>) {
    apply_with_shortcut<Functor>(out, in...);
  } else if (skips_line(took_line_shortcut<Functor>(out, in...))) {
    return;
  } else if constexpr (calls_simd_library<Functor, T>) {
    Functor::in_simd(out.at, in.at...);
  } else {
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) out.at[k] = Functor{}(in.at[k]...);
  }
}

template <class Functor, class Inputs, class Outputs, class Mask = NoMask>
struct Map;

template <class Functor, class... In, class... Out, class Mask>
struct Map<Functor, List<In...>, List<Out...>, Mask> {
  static constexpr int operands = sizeof...(In) + sizeof...(Out) + (Mask::access != Access::Absent);

  // The bytes that one element of each staged operand takes, over the slots before `End`.
  template <int End>
  static constexpr int staged_bytes =
      ((In::slot < End ? In::staged_bytes : 0) + ... + (Mask::slot < End ? Mask::staged_bytes : 0));

  // `share.fetch<Op>()` loads an operand's lines, and `share.arrange` leaves them all along the output's.
  template <int N, int Unroll, class Share>
  static CUOPS_INLINE void run(const Share& share) {
    finish<N, Unroll>(share, share.template fetch<Mask>(), share.template fetch<In>()...);
  }

 private:
  template <class Op> using Value = Either<moves_bits<Functor>, typename Op::Loop, Computed<typename Op::Loop>>;
  static constexpr bool signs = keeps_signs<Functor>;
  template <class Op, int N> using Values = Line<Value<Op>, N>;

  template <int N, int Unroll, class Share>
  static CUOPS_INLINE void finish(const Share& share, Lines<Mask, N, Unroll>&& mask, Lines<In, N, Unroll>&&... inputs) {
    share.arrange(mask, inputs...);
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      const auto cursor = share.line(u);
      if (skips_line(!cursor.inside())) continue;
      // Values pass through the loop's type both ways, so that they are rounded as NumPy rounds them.
      compute_and_store<N>(cursor, mask.at[u],
                           cast_line<Value<In>, signs>(cast_line<typename In::Loop, signs>(inputs.at[u]))...,
                           Values<Out, N>()...);
    }
  }

  template <int N, class Cursor>
  static CUOPS_INLINE void compute_and_store(const Cursor& cursor, const Line<boolean, N>& mask,
                                             const Values<In, N>&... in, Values<Out, N>&&... out) {
    compute<N>(in..., out...);
    (store_line<Out, Mask>(cursor, cast_line<typename Out::Stored, signs>(cast_line<typename Out::Loop, signs>(out)), mask),
     ...);
  }

  template <int N>
  static CUOPS_INLINE void compute(const Values<In, N>&... in, Values<Out, N>&... out) {
    if constexpr (works_on_lines<Functor>) {
      Functor{}(in..., out...);
    } else if constexpr (sizeof...(Out) == 1) {
      // A function by itself is short enough to have its commonest cases inline.
      if (!lines_are_simd || !skips_line(took_line_shortcut<Functor>(out..., in...))) apply_to_line<Functor>(out..., in...);
    } else {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) Functor{}(in.at[k]..., out.at[k]...);
    }
  }
};

}  // namespace cuops
