#include "training_step.h"

#include "compiler.h"

namespace tomrt {
namespace {

// Rows whose states stay in L1 through all of the core's blocks.
constexpr int kRowsAtOnce = 48;

Linear square(const Workers& workers, const TomWeights& weights, const BlockWeights& block, float factor = 1) {
  return {workers, block.linear.weight, block.linear.bias, weights.width, weights.width, factor};
}

void add(const float* from, int count, float* TOMRT_RESTRICT to) {
  for (int i = 0; i < count; ++i) to[i] += from[i];
}

}  // namespace

Embeddings::Embeddings(const TomWeights& weights, std::vector<int> variables)
    : values(static_cast<int>(variables.size()), weights.embedding_size), gradient(values.rows, weights.embedding_size),
      weights_(weights), variables_(std::move(variables)) {
  const std::ptrdiff_t size = weights.embedding_size;
  for (int v = 0; v < values.rows; ++v) std::copy_n(weights.embeddings.values + variables_[v] * size, size, values[v]);
}

void Embeddings::learn() const {
  const std::ptrdiff_t size = weights_.embedding_size;
  for (int v = 0; v < values.rows; ++v)
    for (int i = 0; i < size; ++i) weights_.embeddings.gradient[variables_[v] * size + i] += gradient[v][i];
}

Film::Film(const Workers& workers, const TomWeights& weights, const LayerWeights& layer, const Embeddings& z)
    : to_gamma_(workers, layer.weight, layer.bias, weights.embedding_size, weights.width),
      to_beta_(workers, layer.weight.from(weights.width * weights.embedding_size), layer.bias.from(weights.width),
               weights.embedding_size, weights.width),
      gamma(to_gamma_(z.values)), beta(to_beta_(z.values)), of_gamma(gamma.rows, weights.width), of_beta(gamma.rows, weights.width) {}

void Film::learn(const Embeddings& z) const {
  to_gamma_.learn(z.values, of_gamma);
  to_beta_.learn(z.values, of_beta);
  to_gamma_.add_input_gradient(of_gamma[0], of_gamma.rows, z.gradient[0]);
  to_beta_.add_input_gradient(of_beta[0], of_beta.rows, z.gradient[0]);
}

EncoderPass::EncoderPass(const Workers& workers, const TomWeights& weights, const std::vector<int>& variables,
                         const std::vector<int>& counts, std::vector<float> x, std::vector<const Interpolation*> tables)
    : workers_(workers), weights_(weights), z_(weights, variables),
      x_(std::move(x)), tables_(std::move(tables)), film_(workers, weights, weights.encoder_film, z_) {
  const int points = static_cast<int>(x_.size()), width = weights.width;
  for (std::size_t v = 0; v < variables.size(); ++v)
    for (int k = 0; k < counts[v]; ++k) {
      const std::ptrdiff_t row = weights.offset_rows.empty() ? 0 : weights.offset_rows[variables[v]];
      owners_.push_back(static_cast<int>(v)), offsets_.push_back(row ? (row * kKnots + k) * width : -1);
    }
  const float *slope = weights.input.weight.values, *intercept = weights.input.bias.values;
  const Rows h(points, width);
  for (int p = 0; p < points; ++p) {
    const float *gamma = film_.gamma[owners_[p]], *beta = film_.beta[owners_[p]], at = x_[p];
    float* TOMRT_RESTRICT own = h[p];
    for (int i = 0; i < width; ++i) own[i] = gamma[i] * (slope[i] * at + intercept[i]) + beta[i];
  }
  blocks_.reserve(weights.encoder.size());
  for (const BlockWeights& given : weights.encoder) {
    Block& block = blocks_.emplace_back(Block{square(workers, weights, given), Film(workers, weights, given.film, z_), Rows(points, width), {}});
    workers.kernels->rectify_rows(h[0], nullptr, nullptr, points, h.width, block.active[0]);
    block.product = block.linear(block.active);
    const float alpha = *given.alpha.values;
    for (int p = 0; p < points; ++p) {
      const float *gamma = block.film.gamma[owners_[p]], *beta = block.film.beta[owners_[p]], *u = block.product[p];
      float* TOMRT_RESTRICT own = h[p];
      for (int i = 0; i < width; ++i) own[i] += alpha * (gamma[i] * u[i] + beta[i]);
    }
  }
  for (int p = 0; p < points; ++p)
    if (offsets_[p] >= 0) add(weights.knot_offsets.values + offsets_[p], width, h[p]);
  int rows = 0, point = 0;
  for (const Interpolation* table : tables_) rows += table->rows;
  sums = Rows(rows, width), rows = 0;
  for (const Interpolation* table : tables_) {
    workers.share(table->rows, kRowsAtOnce, 4.0 * table->terms.size() * width, [&](int first, int end) {
      workers.kernels->sum_terms(table->terms.data() + std::ptrdiff_t{first} * table->columns, end - first, table->columns,
                                 h[point], h.width, sums[rows + first]);
    });
    rows += table->rows, point += table->points;
  }
}

void EncoderPass::backward(const Rows& of_sums) {
  const int points = static_cast<int>(x_.size()), width = weights_.width;
  const Rows of_h(points, width);
  int row = 0, point = 0;
  for (const Interpolation* table : tables_) {
    workers_.kernels->spread_terms(table->terms.data(), table->rows, table->columns, of_sums[row], of_h.width, of_h[point]);
    row += table->rows, point += table->points;
  }
  for (int p = 0; p < points; ++p)
    if (offsets_[p] >= 0) add(of_h[p], width, weights_.knot_offsets.gradient + offsets_[p]);
  for (std::size_t index = blocks_.size(); index-- > 0;) {
    const Block& block = blocks_[index];
    const Film& film = block.film;
    const Weight alpha = weights_.encoder[index].alpha;
    const float factor = *alpha.values;
    const Rows of_product(points, width), of_active(points, width);
    for (int p = 0; p < points; ++p) {
      const float *gamma = film.gamma[owners_[p]], *u = block.product[p], *own = of_h[p];
      float *TOMRT_RESTRICT of_gamma = film.of_gamma[owners_[p]], *TOMRT_RESTRICT of_beta = film.of_beta[owners_[p]];
      float* TOMRT_RESTRICT of_u = of_product[p];
      for (int i = 0; i < width; ++i) of_gamma[i] += own[i] * u[i], of_beta[i] += own[i], of_u[i] = factor * gamma[i] * own[i];
    }
    for (int v = 0; v < film.gamma.rows; ++v)
      for (int i = 0; i < width; ++i) {
        *alpha.gradient += film.of_gamma[v][i] * film.gamma[v][i] + film.of_beta[v][i] * film.beta[v][i];
        film.of_gamma[v][i] *= factor, film.of_beta[v][i] *= factor;
      }
    film.learn(z_);
    block.linear.learn(block.active, of_product);
    block.linear.add_input_gradient(of_product[0], points, of_active[0]);
    workers_.kernels->through_relu(of_h[0], of_active[0], 0, block.active[0], nullptr, points * of_h.width, of_h[0]);
  }
  // Until the end, FiLM's gradients hold those of each variable's own slope and intercept.
  for (int p = 0; p < points; ++p) {
    const float *own = of_h[p], at = x_[p];
    float *TOMRT_RESTRICT of_slope = film_.of_gamma[owners_[p]], *TOMRT_RESTRICT of_intercept = film_.of_beta[owners_[p]];
    for (int i = 0; i < width; ++i) of_slope[i] += own[i] * at, of_intercept[i] += own[i];
  }
  const LayerWeights& input = weights_.input;
  for (int v = 0; v < film_.gamma.rows; ++v)
    for (int i = 0; i < width; ++i) {
      const float of_slope = film_.of_gamma[v][i], of_intercept = film_.of_beta[v][i];
      input.weight.gradient[i] += of_slope * film_.gamma[v][i];
      input.bias.gradient[i] += of_intercept * film_.gamma[v][i];
      film_.of_gamma[v][i] = of_slope * input.weight.values[i] + of_intercept * input.bias.values[i];
    }
  film_.learn(z_);
  z_.learn();
}

CorePass::CorePass(const Workers& workers, const TomWeights& weights, Rows sums, std::vector<Rows> kept_units, float penalty)
    : states(std::move(sums)), workers_(workers), weights_(weights), kept_(std::move(kept_units)), penalty_(penalty) {
  for (const BlockWeights& block : weights.core) blocks_.push_back(square(workers, weights, block, *block.alpha.values));
  for (std::size_t block = 0; block <= blocks_.size(); ++block) active_.emplace_back(states.rows, weights.width);
  workers.share(states.rows, kRowsAtOnce, multiply_adds(), [&](int row, int end) {
    for (std::size_t block = 0; block <= blocks_.size(); ++block) {
      const bool is_last = block == blocks_.size();
      workers_.kernels->rectify_rows(states[row], kept(block, row), is_last ? nullptr : blocks_[block].bias(), end - row,
                                     states.width, active_[block][row]);
      if (!is_last) blocks_[block].add_product(active_[block][row], end - row, states[row]);
    }
  });
}

Rows CorePass::backward(const Rows& of_states, const Rows& of_rectified) {
  // Each is the gradient of the state that its block read. The last is of the final state.
  std::vector<Rows> of_h;
  for (std::size_t block = 0; block <= blocks_.size(); ++block) of_h.emplace_back(states.rows, weights_.width);
  workers_.share(states.rows, kRowsAtOnce, multiply_adds(), [&](int row, int end) {
    const float *through = of_states[row], *of_active = of_rectified[row];
    for (std::size_t block = of_h.size(); block-- > 0;) {
      float* own = of_h[block][row];
      if (block < blocks_.size()) blocks_[block].add_input_gradient(through, end - row, own), of_active = own;
      workers_.kernels->through_relu(through, of_active, penalty_, active_[block][row], kept(block, row), (end - row) * states.width, own);
      through = own;
    }
  });
  workers_.share(static_cast<int>(blocks_.size()), 1, multiply_adds(), [&](int block, int) {
    *weights_.core[block].alpha.gradient += blocks_[block].learn(active_[block], of_h[block + 1]);
  });
  return std::move(of_h.front());
}

DecoderPass::DecoderPass(const Workers& workers, const TomWeights& weights, std::vector<int> variables, std::vector<int> counts)
    : workers_(workers), weights_(weights), z_(weights, std::move(variables)), counts_(std::move(counts)),
      film_(workers, weights, weights.decoder_film, z_), linear_(z_.values.rows, weights.width),
      gated_(linear_.rows, weights.width), rectified_(linear_.rows, weights.width), bias_(linear_.rows, *weights.output.bias.values) {
  const float* output = weights.output.weight.values;
  for (int o = 0; o < linear_.rows; ++o)
    for (int i = 0; i < weights.width; ++i) linear_[o][i] = film_.gamma[o][i] * output[i], bias_[o] += film_.beta[o][i] * output[i];
  if (weights.decoder.empty()) return;
  const BlockWeights& block = weights.decoder.back();
  const Film& film = block_film_.emplace(workers, weights, block.film, z_);
  for (int o = 0; o < linear_.rows; ++o)
    for (int i = 0; i < weights.width; ++i) {
      const float through = *block.alpha.values * linear_[o][i];
      gated_[o][i] = through * film.gamma[o][i];
      bias_[o] += gated_[o][i] * block.linear.bias.values[i] + through * film.beta[o][i];
    }
  block_.emplace(square(workers, weights, block)).add_input_gradient(gated_[0], gated_.rows, rectified_[0]);
}

void DecoderPass::forward(const CorePass& core, float* y) const {
  const int rows = core.states.rows / static_cast<int>(counts_.size());
  int output = 0, row = 0;
  for (const int count : counts_) {
    for (const int end = output + count; output < end; ++output, y += rows) {
      std::fill_n(y, rows, bias_[output]);
      workers_.kernels->add_dots(core.states[row], rows, linear_.width, linear_[output], y);
      workers_.kernels->add_dots(core.rectified()[row], rows, linear_.width, rectified_[output], y);
    }
    row += rows;
  }
}

Rows DecoderPass::backward(CorePass& core, const float* of_y) {
  const int rows = core.states.rows / static_cast<int>(counts_.size()), width = linear_.width;
  const Rows of_states(core.states.rows, width), of_active(core.states.rows, width);
  const Rows of_linear(linear_.rows, width), of_rectified(linear_.rows, width);
  std::vector<float> of_bias(bias_.size());
  for (std::size_t o = 0; o < of_bias.size(); ++o)
    for (int row = 0; row < rows; ++row) of_bias[o] += of_y[o * rows + row];
  int output = 0, row = 0;
  for (const int count : counts_) {
    const auto add_product = workers_.kernels->add_product;
    add_product({of_y, 1, rows, linear_[output], of_states[row], rows, count, width});
    add_product({of_y, 1, rows, rectified_[output], of_active[row], rows, count, width});
    add_product({of_y, rows, 1, core.states[row], of_linear[output], count, rows, width});
    add_product({of_y, rows, 1, core.rectified()[row], of_rectified[output], count, rows, width});
    output += count, row += rows, of_y += std::ptrdiff_t{count} * rows;
  }
  learn(of_linear, of_rectified, of_bias);
  return core.backward(of_states, of_active);
}

void DecoderPass::learn(const Rows& of_linear, const Rows& of_rectified, const std::vector<float>& of_bias) {
  const int outputs = linear_.rows, width = weights_.width;
  if (block_) {
    const BlockWeights& block = weights_.decoder.back();
    const Film& film = *block_film_;
    const Rows of_gated(outputs, width);
    block_->add_product(of_rectified[0], outputs, of_gated[0]);
    block_->learn(of_rectified, gated_, false);
    for (int o = 0; o < outputs; ++o)
      for (int i = 0; i < width; ++i) {
        const float through = *block.alpha.values * linear_[o][i];
        const float own = of_gated[o][i] + of_bias[o] * block.linear.bias.values[i];
        const float of_through = own * film.gamma[o][i] + of_bias[o] * film.beta[o][i];
        block.linear.bias.gradient[i] += of_bias[o] * gated_[o][i];
        film.of_gamma[o][i] = own * through, film.of_beta[o][i] = of_bias[o] * through;
        *block.alpha.gradient += of_through * linear_[o][i];
        of_linear[o][i] += of_through * *block.alpha.values;
      }
    film.learn(z_);
  }
  const LayerWeights& output = weights_.output;
  for (int o = 0; o < outputs; ++o) {
    *output.bias.gradient += of_bias[o];
    for (int i = 0; i < width; ++i) {
      output.weight.gradient[i] += of_linear[o][i] * film_.gamma[o][i] + of_bias[o] * film_.beta[o][i];
      film_.of_gamma[o][i] = of_linear[o][i] * output.weight.values[i];
      film_.of_beta[o][i] = of_bias[o] * output.weight.values[i];
    }
  }
  film_.learn(z_);
  z_.learn();
}

}  // namespace tomrt
