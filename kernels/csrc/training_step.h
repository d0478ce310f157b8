// TOM's forward and backward passes for a batch, on the CPU. training/models/tom.py is their reference.
//
// A pass keeps what it computed, and `backward` adds to the gradients of the weights that it read.
#pragma once

#include <optional>

#include "training_layers.h"

namespace tomrt {

struct LayerWeights {
  Weight weight, bias;
};

// A core block has no FiLM.
struct BlockWeights {
  LayerWeights linear, film;
  Weight alpha;
};

struct TomWeights {
  int width, embedding_size, variables;
  Weight embeddings, knot_offsets;
  // Each variable's row of knot_offsets, where 0 is none. It is empty if the network has no offsets.
  std::vector<int> offset_rows;
  LayerWeights input, encoder_film, decoder_film, output;
  std::vector<BlockWeights> encoder, core, decoder;
};

// One table's rows, as terms on its points: its columns' knots, and its labels.
struct Interpolation {
  int rows, columns, points;
  std::vector<Term> terms;
};

// Some variables' embeddings, and their gradient.
class Embeddings {
 public:
  Embeddings(const TomWeights& weights, std::vector<int> variables);
  void learn() const;
  Rows values, gradient;

 private:
  const TomWeights& weights_;
  std::vector<int> variables_;
};

// FiLM's terms for those variables, and their gradients.
class Film {
 public:
  Film(const Workers& workers, const TomWeights& weights, const LayerWeights& layer, const Embeddings& z);
  void learn(const Embeddings& z) const;

 private:
  Linear to_gamma_, to_beta_;

 public:
  Rows gamma, beta, of_gamma, of_beta;
};

// The encoder at some points, and then each row's weighted sum of those encodings.
class EncoderPass {
 public:
  // Each of the variables has `counts` of the points x. The tables' points and rows lie end to end.
  EncoderPass(const Workers& workers, const TomWeights& weights, const std::vector<int>& variables, const std::vector<int>& counts,
              std::vector<float> x, std::vector<const Interpolation*> tables);
  void backward(const Rows& of_sums);
  Rows sums;

 private:
  struct Block {
    Linear linear;
    Film film;
    Rows active, product;
  };

  Workers workers_;
  const TomWeights& weights_;
  Embeddings z_;
  // For each point: its variable among these, and where its offset starts, or -1.
  std::vector<int> owners_;
  std::vector<std::ptrdiff_t> offsets_;
  std::vector<float> x_;
  std::vector<const Interpolation*> tables_;
  Film film_;
  std::vector<Block> blocks_;
};

// The core's blocks, from the rows' sums to their states.
class CorePass {
 public:
  // `kept` is empty, or has dropout's mask for each block and one more. `penalty` is on each ReLU's output.
  CorePass(const Workers& workers, const TomWeights& weights, Rows sums, std::vector<Rows> kept, float penalty);
  // From the gradients of `states` and of `rectified` to that of the sums.
  Rows backward(const Rows& of_states, const Rows& of_rectified);
  const Rows& rectified() const { return active_.back(); }
  Rows states;

 private:
  const float* kept(std::size_t block, int row) const { return kept_.empty() ? nullptr : kept_[block][row]; }
  double multiply_adds() const { return 1.0 * states.rows * blocks_.size() * weights_.width * weights_.width; }

  Workers workers_;
  const TomWeights& weights_;
  std::vector<Linear> blocks_;
  std::vector<Rows> active_, kept_;
  float penalty_;
};

// A decoder of at most one block, which folds into two dot products for each output.
class DecoderPass {
 public:
  // The core's rows are as many for each table, and counts[t] of the variables are table t's outputs.
  DecoderPass(const Workers& workers, const TomWeights& weights, std::vector<int> variables, std::vector<int> counts);
  // Writes y[output][row of its table].
  void forward(const CorePass& core, float* y) const;
  Rows backward(CorePass& core, const float* of_y);

 private:
  void learn(const Rows& of_linear, const Rows& of_rectified, const std::vector<float>& of_bias);

  Workers workers_;
  const TomWeights& weights_;
  Embeddings z_;
  std::vector<int> counts_;
  Film film_;
  std::optional<Film> block_film_;
  std::optional<Linear> block_;
  // y = linear . h + rectified . relu(h) + bias, where rectified = gated @ the block's weight.
  Rows linear_, gated_, rectified_;
  std::vector<float> bias_;
};

}  // namespace tomrt
