// How the host runs kernels on a CPU: one call for a whole list of launches (cuops/backends/cpu.py).
#pragma once

#include "platform/types.cuh"

// Runs blocks [first, last). The private copy of the record cannot alias an output.
#define CUOPS_KERNEL(name, Kernel)                                                              \
  extern "C" void name(const char* record, cuops::u64 first, cuops::u64 last) {                 \
    Kernel::Args args;                                                                          \
    __builtin_memcpy(&args, record, sizeof(args));                                              \
    for (cuops::u64 index = first; index < last; ++index) Kernel::run(args, cuops::Block<1>{index}); \
  }

extern "C" int sched_yield() noexcept;
extern "C" int usleep(unsigned microseconds);

namespace cuops {

struct LaunchList {
  u64 count;
  struct {
    void (*kernel)(const char* record, u64 first, u64 last);
    u64 record_offset, blocks, parts;
  } launches[];
};

// Counts the parts of all of a list's launches, for the threads that share it.
struct SharedParts { u64 taken, done; };

// Any number of threads may call it with the same `shared`, at any time, and each takes what parts are left. A launch
// starts when the one before it is done. A lone thread passes null.
extern "C" __attribute__((cold)) void cuops_run_list(const LaunchList* list, const char* records, SharedParts* shared) {
  // A wait is mostly short. After about a millisecond of yielding, the thread sleeps instead.
  constexpr int most_yields = 2000, nap_microseconds = 100;
  SharedParts alone{};
  SharedParts& parts = shared ? *shared : alone;
  for (u64 number = 0, first = 0; number < list->count; first += list->launches[number++].parts) {
    const auto& launch = list->launches[number];
    for (int waits = 0; __atomic_load_n(&parts.done, __ATOMIC_ACQUIRE) < first; ++waits) {
      waits < most_yields ? sched_yield() : usleep(nap_microseconds);
    }
    for (u64 part = first; part < first + launch.parts;) {
      if (!__atomic_compare_exchange_n(&parts.taken, &part, part + 1, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) continue;
      const u64 before = part++ - first;
      launch.kernel(records + launch.record_offset, launch.blocks * before / launch.parts, launch.blocks * (before + 1) / launch.parts);
      __atomic_fetch_add(&parts.done, 1, __ATOMIC_RELEASE);
    }
  }
}

}  // namespace cuops
