// Takes the string labels out of tree classifiers. The device has no strings, and a node runs in one place,
// so such labels would keep all the trees on the host.
//
//   before:  y, z = TreeEnsembleClassifier<classlabels_strings = ["cat", "dog"]>(x)
//   after:   n, z = TreeEnsembleClassifier<classlabels_int64s = [0, 1]>(x)
//            y = CategoryMapper<cats_int64s = [0, 1], cats_strings = ["cat", "dog"]>(n)
#pragma once

#include "onnx/model.hpp"

namespace pumice::onnx {

/// The graph need not have been checked. Its subgraphs are left alone, and its nodes must be sorted
/// afterwards.
void separate_string_labels(Graph& graph);

}  // namespace pumice::onnx
