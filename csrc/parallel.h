// Runs a kernel's loop on PyTorch's threads, compiled for the widest instruction set that the processor has.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

#include "numeric.h"

namespace nlcl {

enum class Isa { portable, avx2, avx512 };

inline Isa widest_isa() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return Isa::avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Isa::avx2;
#endif
  return Isa::portable;
}

inline Isa active_isa = widest_isa();

// `flatten` inlines the whole body, so one source is vectorised once for each target.
#ifdef __x86_64__
template <class Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma"), gnu::flatten]] void run_avx512(const Body& body) {
  body();
}

template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_avx2(const Body& body) {
  body();
}
#endif

template <class Portable, class Avx2, class Avx512>
void by_isa(const Portable& portable, const Avx2& avx2, const Avx512& avx512) {
#ifdef __x86_64__
  if (active_isa == Isa::avx512) return run_avx512(avx512);
  if (active_isa == Isa::avx2) return run_avx2(avx2);
#endif
  portable();
}

template <class Body>
void vectorised(const Body& body) {
  by_isa(body, body, body);
}

// Calls body(begin, end) over [0, count). `cost` is roughly the elements that one item touches.
template <class Body>
void parallel_for(Index count, Index cost, int threads, const Body& body) {
  // Borrowed from the OpenMP runtime that PyTorch loaded: a pool of our own would fight its spinning workers.
  using Fork = void (*)(void (*)(void*), void*, unsigned, unsigned);
  static const auto fork = reinterpret_cast<Fork>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  constexpr Index kCostPerThread = 8192;

  if (count == 0) return;
  const Index parts = fork ? std::max<Index>(1, std::min({Index{threads}, count, count * cost / kCostPerThread})) : 1;
  std::atomic<Index> next{0};
  auto work = [&] {
    for (Index part; (part = next++) < parts;)
      vectorised([&] { body(count * part / parts, count * (part + 1) / parts); });
  };
  if (parts == 1) return work();
  fork([](void* closure) { (*static_cast<decltype(work)*>(closure))(); }, &work, threads, 0);
}

}  // namespace nlcl
