#include "kernels/simd/fold.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace patchcraft::kernels::simd {
namespace {

// Whether position `kernel_index` of a 3x3 kernel is in the padding for a pixel with `edge_mask`.
bool is_in_padding(int edge_mask, int64_t kernel_index) {
  constexpr int kRowEdges[] = {kTop, 0, kBottom};
  constexpr int kColumnEdges[] = {kLeft, 0, kRight};
  return (edge_mask & (kRowEdges[kernel_index / 3] | kColumnEdges[kernel_index % 3])) != 0;
}

// Position `kernel_index` = 3 * i + j of the 3x3 kernel contributes to the folded kernel as
//     folded[i + u, j + v, c, :] += filters[f, u, v] * conv[i, j, filter_count * c + f, :]
// Calls body(filters[f, u, v], index into folded, index into conv) for each nonzero term.
template <typename Body>
void for_each_term(const FusedBlock& block, int64_t kernel_index, const Body& body) {
  const int64_t size = block.filter_size;
  const int64_t in_channels = block.input.channels * block.filter_count;
  for (int64_t in = 0; in < in_channels; ++in) {
    for (int64_t uv = 0; uv < size * size; ++uv) {
      const double factor = block.filters[in % block.filter_count * size * size + uv];
      if (factor == 0) continue;
      const int64_t position =
          (kernel_index / 3 + uv / size) * (size + 2) + kernel_index % 3 + uv % size;
      body(factor, (position * block.input.channels + in / block.filter_count) * block.out_channels,
           (kernel_index * in_channels + in) * block.out_channels);
    }
  }
}

// Calls body(index in [size, size, in, out], index in [out, in, size, size]) for each weight.
template <typename Body>
void for_each_weight(const ConvWeights& conv, const Body& body) {
  const int64_t area = conv.size * conv.size;
  for (int64_t c = 0; c < conv.in_channels; ++c) {
    for (int64_t o = 0; o < conv.out_channels; ++o) {
      for (int64_t kernel_index = 0; kernel_index < area; ++kernel_index) {
        body((kernel_index * conv.in_channels + c) * conv.out_channels + o,
             (o * conv.in_channels + c) * area + kernel_index);
      }
    }
  }
}

void add_elementwise(std::vector<double>& sum, const std::vector<double>& term) {
  sum.resize(term.size());
  std::ranges::transform(term, sum, sum.begin(), std::plus<>());
}

// Returns one kernel and a bias, all zero.
ConvWeights make_zero_conv(int64_t in_channels, int64_t out_channels, int64_t size) {
  ConvWeights conv{in_channels, out_channels, size, std::vector<double>(out_channels), {}};
  conv.kernels.emplace_back(size * size * in_channels * out_channels);
  return conv;
}

void fold_batch_norm(const FusedBlock& block, ConvWeights& conv) {
  std::vector<double> scales;
  for (int64_t o = 0; o < conv.out_channels; ++o) {
    const Affine<double> affine =
        make_channel_norm(block.gamma[o], block.beta[o], block.running_mean[o],
                          block.running_variance[o], block.epsilon)
            .affine;
    conv.bias[o] = affine(conv.bias[o]);
    scales.push_back(affine.scale);
  }
  std::vector<double>& kernel = conv.kernels[0];
  for (size_t first = 0; first < kernel.size(); first += scales.size()) {
    for (size_t o = 0; o < scales.size(); ++o) kernel[first + o] *= scales[o];
  }
}

ConvWeights fold_filter_bank(const FusedBlock& block, const ConvWeights& conv) {
  ConvWeights folded{block.input.channels, conv.out_channels, block.filter_size + 2, conv.bias, {}};
  folded.kernels.resize(kEdgeMaskCount);
  for (int64_t kernel_index = 0; kernel_index < 9; ++kernel_index) {
    std::vector<double> term(folded.size * folded.size * folded.in_channels * conv.out_channels);
    for_each_term(block, kernel_index,
                  [&](double factor, int64_t folded_index, int64_t conv_index) {
                    for (int64_t o = 0; o < conv.out_channels; ++o)
                      term[folded_index + o] += factor * conv.kernels[0][conv_index + o];
                  });
    for (int edge_mask = 0; edge_mask < kEdgeMaskCount; ++edge_mask) {
      if (!is_in_padding(edge_mask, kernel_index)) add_elementwise(folded.kernels[edge_mask], term);
    }
  }
  return folded;
}

ConvWeights fold_filter_bank_backward(const FusedBlock& block, const ConvWeights& grad_folded) {
  ConvWeights gradient =
      make_zero_conv(block.input.channels * block.filter_count, block.out_channels, 3);
  for (int64_t kernel_index = 0; kernel_index < 9; ++kernel_index) {
    std::vector<double> term;
    for (int edge_mask = 0; edge_mask < kEdgeMaskCount; ++edge_mask) {
      if (!is_in_padding(edge_mask, kernel_index))
        add_elementwise(term, grad_folded.kernels[edge_mask]);
    }
    for_each_term(block, kernel_index,
                  [&](double factor, int64_t folded_index, int64_t conv_index) {
                    for (int64_t o = 0; o < block.out_channels; ++o)
                      gradient.kernels[0][conv_index + o] += factor * term[folded_index + o];
                  });
  }
  return gradient;
}

}  // namespace

ConvWeights fold_block(const FusedBlock& block, bool with_norm) {
  ConvWeights conv = make_zero_conv(block.input.channels * block.filter_count, block.out_channels,
                                    block.geometry.kernel_size);
  if (block.bias != nullptr) std::copy_n(block.bias, block.out_channels, conv.bias.begin());
  for_each_weight(conv, [&](int64_t index, int64_t weight_index) {
    conv.kernels[0][index] = block.weight[weight_index];
  });
  if (with_norm) fold_batch_norm(block, conv);
  if (block.filters != nullptr) return fold_filter_bank(block, conv);
  return conv;
}

void fold_block_backward(const FusedBlock& block, const ConvWeights& grad_folded,
                         float* grad_weight) {
  const ConvWeights gradient =
      block.filters != nullptr ? fold_filter_bank_backward(block, grad_folded) : grad_folded;
  for_each_weight(gradient, [&](int64_t index, int64_t weight_index) {
    grad_weight[weight_index] = static_cast<float>(gradient.kernels[0][index]);
  });
}

ConvWeights transpose_conv(const ConvWeights& conv) {
  ConvWeights result = make_zero_conv(conv.out_channels, conv.in_channels, conv.size);
  const double* weight = conv.kernels[0].data();
  for (int64_t kernel_index = conv.size * conv.size - 1; kernel_index >= 0; --kernel_index) {
    for (int64_t c = 0; c < conv.in_channels; ++c) {
      for (int64_t o = 0; o < conv.out_channels; ++o)
        result.kernels[0][(kernel_index * conv.out_channels + o) * conv.in_channels + c] =
            *weight++;
    }
  }
  return result;
}

}  // namespace patchcraft::kernels::simd
