#include "pool.h"

#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "system.h"

namespace tomrt {
namespace {

class Pool {
 public:
  void run(int helpers, const std::function<void()>& work) {
    // When several callers run at once, they already fill the cores.
    const std::unique_lock<std::mutex> owner(owner_, std::try_to_lock);
    if (!owner) return work();
    std::unique_lock<std::mutex> lock(state_);
    grow(helpers);
    work_ = &work;
    wanted_ = helpers;
    wake_.notify_all();
    attempt(lock);
    wanted_ = 0;
    done_.wait(lock, [this] { return running_ == 0; });
    if (const std::exception_ptr failure = failure_) {
      failure_ = nullptr;
      std::rethrow_exception(failure);
    }
  }

 private:
  void grow(int helpers) {
    try {
      for (; threads_ < helpers; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The process may have no more threads. Those that it has do the work.
    }
  }

  void serve() {
    for (std::unique_lock<std::mutex> lock(state_);;) {
      wake_.wait(lock, [this] { return wanted_ > 0; });
      --wanted_;
      ++running_;
      attempt(lock);
      if (--running_ == 0) done_.notify_one();
    }
  }

  void attempt(std::unique_lock<std::mutex>& lock) {
    const std::function<void()>& work = *work_;
    std::exception_ptr failure;
    lock.unlock();
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (failure) failure_ = failure;
  }

  std::mutex owner_, state_;
  std::condition_variable wake_, done_;
  const std::function<void()>* work_ = nullptr;
  std::exception_ptr failure_;
  int threads_ = 0, wanted_ = 0, running_ = 0;
};

// Never destroyed, so that exit does not wait for workers. A forked child has none of the parent's
// threads and may hold its locks, so it starts a pool of its own.
Pool* pool = [] {
  after_fork([] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void run_with_helpers(int helpers, const std::function<void()>& work) { pool->run(helpers, work); }

}  // namespace tomrt
