// Runs a grid as fibers; see cuda_runtime.h.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cuda_runtime.h"

namespace graphemb::cuda {
float4 (*current_shared_memory)[];
}

namespace {

constexpr size_t kLanes = 32, kStackBytes = 64 * 1024;
constexpr size_t kResidentTrainingWarps = 2048, kResidentThreads = 2048;

struct Fiber {
  void* jump_buffer[5];
  bool is_running = false;
  float shuffle_values[2];
  int shuffle_count = 0;
};

// Fibers are reused across launches: creating one needs system calls, and switching needs none.
std::vector<Fiber> fibers(kResidentTrainingWarps* kLanes);
size_t started_count = 0, current_fiber;
void* scheduler[5];
const std::function<void()>* body;

[[gnu::noipa]] void jump_to(void** destination) { __builtin_longjmp(destination, 1); }

[[gnu::noipa]] void switch_context(void** source, void** destination) {
  if (!__builtin_setjmp(source)) jump_to(destination);
}

void run_fiber() {
  for (Fiber& self = fibers[current_fiber];; self.is_running = false) {
    switch_context(self.jump_buffer, scheduler);
    (*body)();
  }
}

[[gnu::noipa]] void start_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = kStackBytes;
  context.uc_stack.ss_sp =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  makecontext(&context, run_fiber, 0);
  current_fiber = started_count++;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// The operation for which the running warp's lanes wait in `run_collective`.
void (*pending_operation)() = nullptr;
size_t arrival_count = 0;

// Runs each lane of a warp until it yields. Returns whether the lanes are still running.
bool advance_lanes(size_t first_fiber, unsigned first_thread, bool is_reversed) {
  size_t running_count = 0;
  for (size_t index = 0; index < kLanes; ++index) {
    const size_t lane = is_reversed ? kLanes - 1 - index : index;
    current_fiber = first_fiber + lane;
    if (!fibers[current_fiber].is_running) continue;
    threadIdx.x = first_thread + lane;
    switch_context(scheduler, fibers[current_fiber].jump_buffer);
    running_count += fibers[current_fiber].is_running;
  }
  if (running_count != 0 && running_count != kLanes) {
    std::fputs("some lanes of a warp ended while others wait at a barrier\n", stderr);
    std::abort();
  }
  return running_count;
}

// Runs a warp to its next barrier. Returns whether it is still running.
bool advance_warp(size_t first_fiber, unsigned first_thread, bool is_reversed) {
  while (advance_lanes(first_fiber, first_thread, is_reversed)) {
    if (arrival_count == 0) return true;
    if (arrival_count != kLanes) {
      std::fputs("only some lanes of a warp reached a matrix instruction\n", stderr);
      std::abort();
    }
    arrival_count = 0, pending_operation();
  }
  return false;
}

}  // namespace

void __syncwarp() { switch_context(fibers[current_fiber].jump_buffer, scheduler); }

void run_collective(void (*operation)()) {
  pending_operation = operation, ++arrival_count;
  switch_context(fibers[current_fiber].jump_buffer, scheduler);
}

float __shfl_xor_sync(unsigned, float value, int distance) {
  const int slot = fibers[current_fiber].shuffle_count++ % 2;
  fibers[current_fiber].shuffle_values[slot] = value;
  __syncwarp();
  return fibers[current_fiber ^ distance].shuffle_values[slot];
}

void run_grid(dim3 grid, dim3 block_size, size_t shared_bytes,
              const std::function<void()>& thread) {
  gridDim = grid, blockDim = block_size, body = &thread;
  const size_t thread_count = blockDim.x;
  // Only the training kernel, with one warp a block, has a result that depends on interleaving.
  const size_t wave_size =
      thread_count == kLanes ? kResidentTrainingWarps : kResidentThreads / thread_count;
  for (size_t first = 0; first < gridDim.x; first += wave_size) {
    const size_t block_count = std::min<size_t>(wave_size, gridDim.x - first);
    while (started_count < block_count * thread_count) start_fiber();
    for (size_t i = 0; i < block_count * thread_count; ++i) {
      fibers[i].is_running = true, fibers[i].shuffle_count = 0;
    }
    // NaN exposes uninitialized reads, and separate allocations expose out-of-bounds accesses.
    const std::vector<float4> initial_memory((shared_bytes + 15) / 16, {NAN, NAN, NAN, NAN});
    std::vector<std::vector<float4>> shared(block_count, initial_memory);
    // The lane order varies, to expose a missing barrier in either direction.
    for (size_t round = 0, active_warps = 1; active_warps; ++round) {
      active_warps = 0;
      for (size_t block = 0; block < block_count; ++block) {
        blockIdx.x = first + block;
        graphemb::cuda::current_shared_memory = reinterpret_cast<float4(*)[]>(shared[block].data());
        for (size_t warp = 0; warp < thread_count; warp += kLanes) {
          active_warps += advance_warp(block * thread_count + warp, warp, round % 3 == 1);
        }
      }
    }
  }
}
