// Every instruction set's kernel against the plain one, with no Python, so that it can be
// cross-compiled and emulated: see `make neon-check`.
#include <cmath>
#include <cstdio>
#include <deque>
#include <random>

#include "dispatch.h"
#include "engine.h"

namespace {

std::mt19937 generator(0);

// A numeric column, a category of 3, then more numbers. Its targets are 3 classes and a number.
struct RandomTask {
  RandomTask(int width, int columns, int depth) : sizes(columns), scaling(4 * columns) {
    sizes[1] = 3;
    for (int i = 0; i < 4 * columns; ++i) scaling[i] = std::vector{0., 1., -3., 3.}[i / columns];
    const float small = 1 / std::sqrt(width);
    const auto blocks = [&](int count, int variables) {
      return tomrt::FoldedBlocks{count, variables, normal(count * width * width, small),
                                 normal(count * variables * width, 0.4), normal(count * variables * width, 0.3)};
    };
    const int numbers = columns - 1;
    folded = {width, columns, 2, 4, true, sizes.data(), target_sizes, scaling.data(), target_scaling,
              normal(numbers * width, 1), normal(numbers * width, 1), normal(3 * width, 1),
              blocks(depth - 1, numbers), blocks(depth, 1), blocks(std::max(depth - 2, 0), 4),
              normal(4 * width, small), normal(4 * width, small), normal(4, 1), normal(width, 1)};
  }

  // Column n has 16 - n of them, and then repeats its last.
  void fix_knots() {
    float* knots = normal(folded.encoder.variables * 16, 0.1);
    for (int n = 0; n < folded.encoder.variables; ++n)
      for (int k = 0; k < 16; ++k)
        knots[16 * n + k] = k < 16 - n ? 0.4 * k - 3 + 0.1 * knots[16 * n + k] : knots[16 * n + k - 1];
    folded.knots = knots;
  }

  float* normal(int count, float deviation) {
    std::normal_distribution<float> draw(0, deviation);
    for (float& value : arrays.emplace_back(count)) value = draw(generator);
    return arrays.back().data();
  }

  std::deque<std::vector<float>> arrays;
  std::vector<int32_t> sizes;
  std::vector<double> scaling;
  int32_t target_sizes[2] = {3, 0};
  double target_scaling[4] = {0, 0, 1, 1};
  tomrt::Folded folded;
};

bool agrees(const std::string& instruction_set, int width, int columns, int depth, int rows, bool fixed) {
  RandomTask task(width, columns, depth);
  if (fixed) task.fix_knots();
  float* values = task.normal(rows * columns, 1.5);
  for (int i = 0; i < rows * columns; i += 7) values[i] = NAN;
  const auto cells = [&](int row) {
    return tomrt::Cells{reinterpret_cast<char*>(values + row * columns), 4 * columns, 4, false};
  };
  std::vector<double> expected(4 * rows), found(4 * rows), alone(4 * rows);
  tomrt::Engine(task.folded, 0, 1, "plain").predictions(cells(0), rows, expected.data());
  const tomrt::Engine engine(task.folded, 1 << 20, 2, instruction_set);
  engine.predictions(cells(0), rows, found.data());
  for (int row = 0; row < rows; ++row) engine.predictions(cells(row), 1, &alone[4 * row]);
  for (int i = 0; i < 4 * rows; ++i)
    if (!(std::abs(found[i] - expected[i]) < 1e-4)) return false;
  return found == alone;
}

}  // namespace

int main() {
  int failures = 0;
  for (const std::string& instruction_set : tomrt::instruction_sets()) {
    int passed = 0, cases = 0;
    for (int width : {1, 16, 30, 40, 128})
      for (int columns : {2, 17})
        for (int depth : {1, 2, 3, 5})
          for (int rows : {1, 13, 131})
            for (bool fixed : {false, true})
              passed += agrees(instruction_set, width, columns, depth, rows, fixed), ++cases;
    std::printf("%s: %d of %d cases agree\n", instruction_set.c_str(), passed, cases);
    failures += cases - passed;
  }
  return failures > 0;
}
