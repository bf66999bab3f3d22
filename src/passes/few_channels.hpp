// A convolution to very few channels fills few columns of a tile, and loads each pixel once for every tap. So
// the taps along the last axis become columns too, and a second kernel adds up their shifted results.
//
//   before:  y = conv3x3(x, w)
//   after:   p[t] = conv3x1(x, w[:, t]), t < 3;  y[i, j] = p[0][i, j] + p[1][i, j + 1] + p[2][i, j + 2]
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// Leaves alone a convolution that has groups, strides, dilations or weights that are not float constants, or
/// that is kept in float32.
ir::Graph with_taps_as_columns(const ir::Graph& graph);

}  // namespace pumice::passes
