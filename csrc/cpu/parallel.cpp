// Torch's OpenMP threads spin for milliseconds after each operator, and would compete for cores
// with a second pool. So kernels run on torch's pool, through GOMP_parallel of the OpenMP library
// that torch has loaded. The extension links no OpenMP library.
#include "cpu/parallel.h"

#include <dlfcn.h>
#include <pthread.h>

#include <system_error>
#include <thread>
#include <vector>

namespace graphemb::cpu {
namespace {

using RunTeam = void (*)(void (*body)(void*), void* argument, unsigned thread_count,
                         unsigned flags);

// A forked child inherits the pool's state but not its threads, so using the pool would deadlock.
bool is_forked = false;
[[maybe_unused]] const int kForkHandlerStatus =
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

void run_on_new_threads(int thread_count, const std::function<void()>& work) {
  std::vector<std::thread> workers;
  try {
    for (int i = 1; i < thread_count; ++i) workers.emplace_back(std::cref(work));
  } catch (const std::system_error&) {
    // The threads that did start finish the work.
  }
  work();
  for (std::thread& worker : workers) worker.join();
}

}  // namespace

void run_on_threads(int thread_count, const std::function<void()>& work) {
  static const auto run_team = reinterpret_cast<RunTeam>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  if (thread_count == 1 || is_forked || !run_team) return run_on_new_threads(thread_count, work);
  const auto invoke_body = [](void* body) { (*static_cast<const std::function<void()>*>(body))(); };
  run_team(invoke_body, const_cast<std::function<void()>*>(&work), thread_count, 0);
}

}  // namespace graphemb::cpu
