// Splits a convolution that upsamples into its phases, so that it multiplies each input element only once for
// each output. With a stride of s, all but one in s taps of a transposed convolution meet no input at all.
// After a nearest-neighbour resize by s, up to s neighbouring taps meet the same input.
//
//   before:  y[p] = the sum over k < 3 of x[(p + k - 1) / 2] * w[k]
//   after:   y[2q] = x[q - 1] * w[0] + x[q] * (w[1] + w[2]);  y[2q + 1] = x[q] * (w[0] + w[1]) + x[q + 1] *
//   w[2]
//
// The phase, p % s, becomes one more axis of the contraction. The host sums the weights when it packs them.
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

ir::Graph with_polyphase_convolutions(const ir::Graph& graph);

}  // namespace pumice::passes
