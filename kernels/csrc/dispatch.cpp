#include "dispatch.h"

#include <stdexcept>
#include <utility>

#include "system.h"

namespace tomrt {

extern const Kernels plain_kernels, avx2_kernels, avx512_kernels, neon_kernels;

static std::vector<std::pair<std::string, const Kernels*>> supported() {
  std::vector<std::pair<std::string, const Kernels*>> found;
#if defined(TOMRT_X86)
  if (has_avx512()) found.emplace_back("avx512", &avx512_kernels);
  if (has_avx2()) found.emplace_back("avx2", &avx2_kernels);
#elif defined(TOMRT_ARM)
  found.emplace_back("neon", &neon_kernels);
#endif
  found.emplace_back("plain", &plain_kernels);
  return found;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& entry : supported()) names.push_back(entry.first);
  return names;
}

const Kernels& kernels_for(const std::string& instruction_set) {
  for (const auto& [name, kernel] : supported())
    if (name == instruction_set) return *kernel;
  throw std::invalid_argument("this CPU cannot run " + instruction_set);
}

}  // namespace tomrt
