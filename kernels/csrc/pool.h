// The process's worker threads, which sleep between calls.
#pragma once

#include <functional>

namespace tomrt {

// Runs `work` here and on up to `helpers` workers, and returns when all that began have finished.
// Each copy of `work` must pull from a shared queue, because busy workers may never join in.
void run_with_helpers(int helpers, const std::function<void()>& work);

}  // namespace tomrt
