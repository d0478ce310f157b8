// What differs between operating systems, and how each compiler asks what the CPU can do.
#pragma once

#include <cstddef>

namespace tomrt {

// Each is false on a CPU that is not x86-64, or whose system does not save the registers.
bool has_avx2();
bool has_avx512();

// Asks for huge pages, where the system takes such advice.
void advise_huge_pages(void* block, std::size_t size);

// Every forked child of this process runs the action. Windows has no forks.
void after_fork(void (*action)());

}  // namespace tomrt
