// The simulator's runtime: runs a kernel with every GPU thread a fiber, and watches what it does.
//
// Kernels are built with -fsanitize=thread,undefined but linked against this file, so the compiler
// reports every memory access and every undefined operation to the hooks at the end.
#include <link.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "include/runtime.h"
#include "traffic.h"

extern "C" void* __tls_get_addr(size_t*);

namespace {

constexpr unsigned max_threads = 1024;
constexpr size_t stack_bytes = 256 << 10;

struct Range {
  uintptr_t start = 0, end = 0;
  bool holds(uintptr_t address, size_t size) const { return address >= start && address < end && size <= end - address; }
};

enum class State { Ready, AtBarrier, InWarpCall, Done };

struct Thread {
  jmp_buf context;
  uint3 index;
  State state;
  const void* barrier;
  unsigned mask;
  uint64_t offered;
  uint64_t* received;
};

// Filled in by launch.py.
struct Request {
  void (*entry)(void**);
  void** parameters;
  uint3 grid, block;
  uint64_t seed, shared_limit;
  int64_t device, sampled_blocks;
  Traffic::Totals totals;
  char fault[512];
};

struct Allocation { uintptr_t end; int64_t device; };

std::map<uintptr_t, Allocation> allocations;
Thread threads[max_threads];
Range stacks, shared, image, recent[2];
Request* request;
Thread* current;
uint3 block_index;
unsigned block_threads, at_barrier;
std::vector<Thread*> ready;
jmp_buf scheduler, abandon;
bool fibers_are_idle;
Traffic traffic;

[[noreturn]] void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int used = vsnprintf(request->fault, sizeof(request->fault) - 64, format, values);
  va_end(values);
  if (current && used < int(sizeof(request->fault)) - 64) {
    snprintf(request->fault + used, 64, " (thread %d of block %u)", int(current - threads), block_index.x);
  }
  fibers_are_idle = false;
  _longjmp(abandon, 1);
}

// swapcontext makes a system call on every switch, so it only starts the fibers.
void yield() {
  if (!_setjmp(current->context)) _longjmp(scheduler, 1);
}

void fiber() {
  for (;;) {
    yield();
    request->entry(request->parameters);
    current->state = State::Done;
  }
}

void start_fibers() {
  if (!stacks.start) {
    const size_t bytes = max_threads * stack_bytes;
    stacks.start = uintptr_t(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    stacks.end = stacks.start + bytes;
  }
  for (current = threads; current < threads + max_threads; ++current) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {reinterpret_cast<void*>(stacks.start + (current - threads) * stack_bytes), 0, stack_bytes};
    makecontext(&context, fiber, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
  fibers_are_idle = true;
}

// __shared__ means thread_local here, so a kernel's shared memory is its library's TLS segment.
int find_segments(dl_phdr_info* library, size_t, void*) {
  Range whole{UINTPTR_MAX, 0};
  size_t shared_bytes = 0;
  for (const auto* header = library->dlpi_phdr; header < library->dlpi_phdr + library->dlpi_phnum; ++header) {
    const uintptr_t start = library->dlpi_addr + header->p_vaddr;
    if (header->p_type == PT_LOAD) whole = {std::min(whole.start, start), std::max(whole.end, start + header->p_memsz)};
    if (header->p_type == PT_TLS) shared_bytes = header->p_memsz;
  }
  if (!whole.holds(uintptr_t(request->entry), 1)) return 0;
  size_t module[2] = {library->dlpi_tls_modid, 0};
  const uintptr_t start = shared_bytes ? uintptr_t(__tls_get_addr(module)) : 0;
  image = whole;
  shared = {start, start + shared_bytes};
  return 1;
}

__attribute__((noinline)) void resume(Thread* thread) {
  current = thread;
  if (!_setjmp(scheduler)) _longjmp(thread->context, 1);
  current = nullptr;
}

void run_block(std::mt19937_64& random) {
  // All ones is NaN in every float type.
  memset(reinterpret_cast<void*>(shared.start), 0xff, shared.end - shared.start);
  at_barrier = 0;
  ready.clear();
  for (unsigned rank = 0; rank < block_threads; ++rank) {
    threads[rank].state = State::Ready;
    ready.push_back(threads + rank);
  }
  while (!ready.empty()) {
    std::swap(ready[random() % ready.size()], ready.back());
    Thread* next = ready.back();
    ready.pop_back();
    resume(next);
  }
  for (current = threads; current < threads + block_threads; ++current) {
    if (current->state == State::AtBarrier) fail("a barrier that some threads never reach");
    if (current->state == State::InWarpCall) fail("a shuffle or vote that some of its named threads never reach");
  }
  current = nullptr;
}

void wake(Thread& thread) {
  thread.state = State::Ready;
  ready.push_back(&thread);
}

void check_global(uintptr_t address, size_t size, bool writes) {
  if (recent[writes].holds(address, size)) return;
  auto next = allocations.upper_bound(address);
  if (next != allocations.begin()) {
    const auto& [start, allocation] = *std::prev(next);
    if (Range{start, allocation.end}.holds(address, size)) {
      if (allocation.device != request->device) fail("an access to another device's memory");
      recent[writes] = {start, allocation.end};
      return;
    }
  }
  fail("a %s of %zu bytes outside every allocation", writes ? "store" : "load", size);
}

inline void watch(const void* pointer, size_t size, bool writes, const void* instruction) {
  const auto address = uintptr_t(pointer);
  if (stacks.holds(address, size) || image.holds(address, size)) return;
  const bool is_shared = shared.holds(address, size);
  if (!is_shared) check_global(address, size, writes);
  if (request->sampled_blocks) {
    traffic.record(current - threads, instruction, is_shared ? address - shared.start : address, size, writes, is_shared);
  }
}

struct SourceLocation { const char* file; uint32_t line, column; };

}  // namespace

extern "C" {

void sim_allocate(uintptr_t start, size_t size, int64_t device) { allocations[start] = {start + size, device}; }

void sim_free(uintptr_t start) { allocations.erase(start); }

// The device that an address belongs to, or -1. An allocation's end counts, for empty views.
int64_t sim_device_of(uintptr_t address) {
  auto next = allocations.upper_bound(address);
  return next != allocations.begin() && address <= std::prev(next)->second.end ? std::prev(next)->second.device : -1;
}

// Returns whether the kernel ran without a fault.
bool sim_launch(Request* asked) {
  request = asked;
  if (!fibers_are_idle) start_fibers();
  current = nullptr;
  recent[0] = recent[1] = {};
  const uint3 grid = request->grid, block = request->block;
  block_threads = block.x * block.y * block.z;
  for (unsigned rank = 0; rank < block_threads; ++rank) {
    threads[rank].index = {rank % block.x, rank / block.x % block.y, rank / block.x / block.y};
  }
  dl_iterate_phdr(find_segments, nullptr);
  static std::mt19937_64 random;
  static std::vector<uint64_t> order;
  random.seed(request->seed);
  order.resize(uint64_t(grid.x) * grid.y * grid.z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  if (request->sampled_blocks) order.resize(std::min<size_t>(order.size(), request->sampled_blocks));
  traffic = {};
  if (_setjmp(abandon)) return false;
  if (shared.end - shared.start > request->shared_limit) fail("%zu bytes of shared memory, beyond the limit", shared.end - shared.start);
  for (const uint64_t block_number : order) {
    block_index = {unsigned(block_number % grid.x), unsigned(block_number / grid.x % grid.y), unsigned(block_number / grid.x / grid.y)};
    run_block(random);
    if (request->sampled_blocks) traffic.finish_block(request->totals);
  }
  return true;
}

uint3 sim_thread_index() { return current->index; }
uint3 sim_block_index() { return block_index; }
uint3 sim_block_size() { return request->block; }
uint3 sim_grid_size() { return request->grid; }

bool sim_barrier(bool vote) {
  static bool votes, outcome;
  votes = vote || (at_barrier && votes);
  current->state = State::AtBarrier;
  current->barrier = __builtin_return_address(0);
  if (++at_barrier == block_threads) {
    at_barrier = 0;
    outcome = votes;
    for (unsigned rank = 0; rank < block_threads; ++rank) {
      if (threads[rank].barrier != current->barrier) fail("a barrier that some threads never reach: they wait at another");
      wake(threads[rank]);
    }
  }
  yield();
  return outcome;
}

unsigned sim_lane() { return (current - threads) % 32; }

void sim_exchange(unsigned mask, unsigned long long value, unsigned long long* lanes, int source) {
  if (!(mask >> sim_lane() & 1)) fail("a shuffle or vote whose mask leaves out its caller");
  if (!(mask >> source & 1)) fail("a shuffle from a lane that its mask leaves out");
  Thread* warp = current - sim_lane();
  current->state = State::InWarpCall;
  current->mask = mask;
  current->offered = value;
  current->received = reinterpret_cast<uint64_t*>(lanes);
  bool complete = true;
  for (int lane = 0; lane < 32 && complete; ++lane) {
    if (!(mask >> lane & 1)) continue;
    complete = warp + lane < threads + block_threads && warp[lane].state == State::InWarpCall && warp[lane].mask == mask;
  }
  for (int lane = 0; lane < 32 && complete; ++lane) {
    if (!(mask >> lane & 1)) continue;
    for (int from = 0; from < 32; ++from) warp[lane].received[from] = mask >> from & 1 ? warp[from].offered : 0;
    wake(warp[lane]);
  }
  yield();
}

#define ACCESS_HOOKS(size)                                                                              \
  void __tsan_read##size(void* p) { watch(p, size, false, __builtin_return_address(0)); }               \
  void __tsan_write##size(void* p) { watch(p, size, true, __builtin_return_address(0)); }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
void __tsan_read_range(void* p, size_t size) { watch(p, size, false, __builtin_return_address(0)); }
void __tsan_write_range(void* p, size_t size) { watch(p, size, true, __builtin_return_address(0)); }
void __tsan_init() {}

#define UNDEFINED(check, what) \
  void __ubsan_handle_##check(SourceLocation* at) { fail("undefined behaviour: " what " at %s:%u", at->file, at->line); }
UNDEFINED(add_overflow_abort, "signed overflow")
UNDEFINED(sub_overflow_abort, "signed overflow")
UNDEFINED(mul_overflow_abort, "signed overflow")
UNDEFINED(negate_overflow_abort, "signed overflow")
UNDEFINED(divrem_overflow_abort, "an integer division by zero, or one that overflows")
UNDEFINED(shift_out_of_bounds_abort, "a shift out of range")
UNDEFINED(float_cast_overflow_abort, "a cast from a float that does not fit")
UNDEFINED(out_of_bounds_abort, "an index outside its array")
UNDEFINED(load_invalid_value_abort, "an invalid bool or enum")
UNDEFINED(pointer_overflow_abort, "pointer overflow")
UNDEFINED(type_mismatch_v1_abort, "a misaligned or null access")
UNDEFINED(invalid_builtin_abort, "a bad argument to a builtin")
UNDEFINED(nonnull_arg_abort, "a null argument")
UNDEFINED(builtin_unreachable, "unreachable code")
UNDEFINED(missing_return, "a missing return")
}
