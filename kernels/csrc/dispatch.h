// Which of the compiled kernels this CPU can run.
#pragma once

#include <string>
#include <vector>

#include "plan.h"

namespace tomrt {

// Fastest first. The last is always "plain".
std::vector<std::string> instruction_sets();
const Kernels& kernels_for(const std::string& instruction_set);

}  // namespace tomrt
