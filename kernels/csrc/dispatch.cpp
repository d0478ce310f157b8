#include "dispatch.h"

#include <stdexcept>
#include <utility>

namespace tomrt {

extern const Kernel plain_kernel, avx2_kernel, avx512_kernel, neon_kernel;

static std::vector<std::pair<std::string, const Kernel*>> supported() {
  std::vector<std::pair<std::string, const Kernel*>> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) found.emplace_back("avx512", &avx512_kernel);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    found.emplace_back("avx2", &avx2_kernel);
#elif defined(__aarch64__)
  found.emplace_back("neon", &neon_kernel);
#endif
  found.emplace_back("plain", &plain_kernel);
  return found;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& entry : supported()) names.push_back(entry.first);
  return names;
}

const Kernel& kernel_for(const std::string& instruction_set) {
  for (const auto& [name, kernel] : supported())
    if (name == instruction_set) return *kernel;
  throw std::invalid_argument("this CPU cannot run " + instruction_set);
}

}  // namespace tomrt
