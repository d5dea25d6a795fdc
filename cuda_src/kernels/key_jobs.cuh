// Into keys before a sort, and out of them after a sort or a selection.
#pragma once

#include "core/keys.cuh"
#include "functors/reduce.cuh"
#include "kernels/for_each.cuh"

namespace cuops {

// Numbers gives NaN's place as -1, and minus infinity for its value.
enum class Emitted { Values, Probabilities, Numbers };

// From the k keys of each row to their positions, and the values there.
template <class X, class Result, class Word, Emitted What>
struct EmitSelected {
  enum { x, keys, scales, values, positions, slot_count };
  struct Constants {
    Divisor<u64> k;
    i64 stride;
  };

  static CUOPS_INLINE void run(const Slot* slots, const Constants& job, u64 item) {
    using Stored = typename X::Stored;
    const u64 row = job.k.divide(item);
    i64 position = read<Key<Word>>(slots[keys].pointer, item).position();
    Stored value = load<Stored, typename X::ElementAlignment>(slots[x].pointer + i64(row) * job.stride + position * sizeof(Stored));
    if constexpr (What == Emitted::Probabilities) {
      using T = Computed<Result>;
      const auto scale = read<Complex<T>>(slots[scales].pointer, row);
      write(slots[values].pointer, item, cast<Result>(ScaleToProbability{}(cast<T>(value), scale.re, scale.im)));
    } else {
      if constexpr (What == Emitted::Numbers) {
        if (value != value) position = -1, value = worst<Stored, true>();
      }
      write(slots[values].pointer, item, value);
    }
    write(slots[positions].pointer, item, position);
  }
};

// Each row's k keys, in the order of its positions.
struct ReorderKeys {
  enum { keys, positions, out, slot_count };
  struct Constants { Divisor<u64> k; };

  static CUOPS_INLINE void run(const Slot* slots, const Constants& job, u64 item) {
    const u64 from = job.k.divide(item) * job.k.value + read<u64>(slots[positions].pointer, item);
    write(slots[out].pointer, item, read<Key<u64>>(slots[keys].pointer, from));
  }
};

// Ids as the sort takes them. Those that are not below the limit count as the limit.
template <class Id, class Word>
struct KeysOfIds {
  enum { ids, keys, slot_count };
  struct Constants {
    i64 stride;
    u64 limit;
  };

  static CUOPS_INLINE void run(const Slot* slots, const Constants& job, u64 item) {
    write(slots[keys].pointer, item, Word(lesser<u64>(element_of<Id>(slots[ids], job.stride, item), job.limit)));
  }
};

// From those keys, sorted, to the start of each id's run.
template <class Word>
struct RunsOfIds {
  enum { keys, starts, slot_count };
  struct Constants { u64 count; };

  static CUOPS_INLINE void run(const Slot* slots, const Constants& job, u64 item) {
    const u64 start = partition_point(job.count, [&](u64 at) CUOPS_LAMBDA { return read<Word>(slots[keys].pointer, at) < item; });
    write(slots[starts].pointer, item, Word(start));
  }
};

// The same runs, for ids that are few among many: there is a segment for each key, which is empty
// unless the key is the first of its run. Each gets its row: the id, less `second` if it reaches that.
template <class Word>
struct SegmentsOfIds {
  enum { keys, starts, rows, slot_count };
  struct Constants { u64 count, second; };

  static CUOPS_INLINE void run(const Slot* slots, const Constants& job, u64 item) {
    const Word id = read<Word>(slots[keys].pointer, item);
    const auto in_run = [&](u64 ahead) CUOPS_LAMBDA { return read<Word>(slots[keys].pointer, item + ahead) == id; };
    u64 start = item;
    if (item > 0 && read<Word>(slots[keys].pointer, item - 1) == id) {
      // Most runs are short, so the end is bracketed first.
      u64 reach = 1;
      while (item + reach < job.count && in_run(reach)) reach *= 2;
      start += partition_point(lesser(reach, job.count - item), in_run);
    }
    write(slots[starts].pointer, item, Word(start));
    write(slots[rows].pointer, item, Word(id < job.second ? id : id - job.second));
  }
};

}  // namespace cuops
