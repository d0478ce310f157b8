// The process's worker threads, which sleep between calls.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>

namespace tomrt {

// Runs `work` here and on up to `helpers` workers, and returns when all that began have finished.
// Each copy of `work` must pull from a shared queue, because busy workers may never join in.
void run_with_helpers(int helpers, const std::function<void()>& work);

// Calls work(first, end) on runs of `turn` of the `count` items. Returns the bitwise or of its results.
template <class Work>
int share_out(std::ptrdiff_t count, std::ptrdiff_t turn, int threads, const Work& work) {
  if (threads == 1) return work(0, count);
  std::atomic<std::ptrdiff_t> next{0};
  std::atomic<int> results{0};
  run_with_helpers(threads - 1, [&] {
    for (std::ptrdiff_t first; (first = next.fetch_add(turn)) < count;)
      results |= work(first, std::min(first + turn, count));
  });
  return results;
}

}  // namespace tomrt
