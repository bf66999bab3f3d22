// Linear attention over chunks of tokens. In a chunk that starts with the state S, token i adds the outer
// product of its key k(i) and an update u(i) to the state:
//
//   u(i)      = rate(i) * (v(i) - g(i) * k(i) S - sum over j < i of d(i, j) * (k(i) . k(j)) * u(j))
//   output(i) = g(i) * q(i) S + sum over j <= i of d(i, j) * (q(i) . k(j)) * u(j)
//
// Here g(i) is the decay from the chunk's start to token i, and d(i, j) is the decay from token j to token i.
// The first line is a triangular system whose matrix does not depend on S. So all chunks invert their
// matrices at once, and only three matmuls for each chunk remain in the recurrence.
#include "onnx/ops/linear_recurrence.hpp"

namespace pumice::onnx::ops {
namespace {

constexpr int64_t kChunkTokens = 64;

/// The element of a matrix in a batch. `batch` is [batch, head, chunk], or [batch, head] within a step.
using BatchElement = std::function<Expr(const Indices& batch, const Expr& row, const Expr& column)>;

BatchElement elements_of_batch(const Tensor& x) {
  return [x](const Indices& batch, const Expr& row, const Expr& column) {
    return x(joined({batch, {row, column}}));
  };
}

BatchElement transposed_batch(const BatchElement& x) {
  return [x](const Indices& batch, const Expr& row, const Expr& column) { return x(batch, column, row); };
}

Tensor map_of_batch(const Shape& batch, const Expr& rows, const Expr& columns, const BatchElement& element) {
  return ir::map(joined({batch, {rows, columns}}), [&](const Indices& at) {
    return element(part(at, 0, batch.size()), at[batch.size()], at.back());
  });
}

/// `mnk` lists the sizes M, N and K.
BatchElement product_of_batch(const Shape& batch, const Shape& mnk, const BatchElement& a,
                              const BatchElement& b) {
  return elements_of_batch(
      ir::contract(joined({batch, {mnk[0], mnk[1]}}), {mnk[2]}, [&](const Indices& at, const Indices& k) {
        const Indices which = part(at, 0, batch.size());
        return ir::Factors{a(which, at[batch.size()], k[0]), b(which, k[0], at.back())};
      }));
}

class ChunkedRecurrence {
 public:
  explicit ChunkedRecurrence(const LinearOperands& x)
      : x_(x),
        depth_(x.keys.shape()[3]),
        width_(x.values.shape()[3]),
        chunks_{x.values.shape()[0], x.state_heads(), ceil_div(x.tokens(), kChunkTokens)},
        keys_(by_chunks(x.keys, x.state_heads())),
        decays_(decays_between_tokens()) {}

  [[nodiscard]] LinearResults results() const {
    // A chunk's updates are `from_values - from_keys * S`.
    BatchElement from_values = by_chunks(x_.values, x_.state_heads());
    BatchElement from_keys;
    if (x_.rates) {
      const BatchElement inverse = inverse_of_system();
      const auto solved = [&](const Expr& columns, const BatchElement& right_side) {
        const Tensor stored = map_of_batch(chunks_, kChunkTokens, columns,
                                           [&](const Indices& at, const Expr& i, const Expr& n) {
                                             return rate(at, i) * right_side(at, i, n);
                                           });
        return product_of_batch(chunks_, {kChunkTokens, columns, kChunkTokens}, inverse,
                                elements_of_batch(stored));
      };
      from_values = solved(width_, from_values);
      from_keys = solved(depth_, [&](const Indices& at, const Expr& i, const Expr& n) {
        return decay(at, i, -1) * keys_(at, i, n);
      });
    }
    const ir::Recurrence recurrence = over_chunks(from_values, from_keys);
    return {outputs(recurrence.collected[0], recurrence.collected[1]), recurrence.last.front(), std::nullopt};
  }

 private:
  /// Reads `x`, which is [batch, head, token, ...], for one of `heads`. The tokens that pad the last chunk
  /// are zeros, which leave the state as it is.
  [[nodiscard]] static BatchElement by_chunks(const Tensor& x, const Expr& heads) {
    return [=](const Indices& at, const Expr& i, const Expr& feature) {
      const Expr token = (at[2] * kChunkTokens) + i;
      return select(less(token, x.shape()[2]),
                    x(part({at[0], shared_head(x, at[1], heads), token, feature}, 0, x.rank())), 0);
    };
  }

  [[nodiscard]] Expr rate(const Indices& at, const Expr& i) const {
    return by_chunks(x_.rates.value(), x_.state_heads())(at, i, 0);
  }

  /// The decay from token j to token i is at [i, j + 1]. Each sums its own logarithms, since the difference
  /// of two prefix sums would lose a weak decay that follows a strong one.
  [[nodiscard]] std::optional<Tensor> decays_between_tokens() const {
    if (!x_.decays) return std::nullopt;
    const BatchElement logarithm = by_chunks(*x_.decays, x_.state_heads());
    const Tensor sums = ir::reduce(Reducer::sum, joined({chunks_, {kChunkTokens, kChunkTokens + 1}}),
                                   {kChunkTokens}, [&](const Indices& at, const Indices& m) {
                                     return select(less_equal(at[4], m[0]) && less_equal(m[0], at[3]),
                                                   logarithm(part(at, 0, 3), m[0], 0), 0);
                                   });
    return map_elements(sums, [](const Expr& sum) { return exp(sum); });
  }

  /// A `j` of -1 stands for the start of the chunk.
  [[nodiscard]] Expr decay(const Indices& at, const Expr& i, const Expr& j) const {
    return decays_ ? (*decays_)(joined({at, {i, j + 1}})) : expr::literal(float32, 1);
  }

  /// Inverts I + A, where A is strictly lower triangular, by doubling the size of its inverted diagonal
  /// blocks. If T holds those, and C the parts of A that join them in pairs, the next T is T - T * C * T.
  [[nodiscard]] BatchElement inverse_of_system() const {
    const Shape cube(3, kChunkTokens);
    const auto square = [&](const BatchElement& element) {
      return elements_of_batch(map_of_batch(chunks_, kChunkTokens, kChunkTokens, element));
    };
    const BatchElement dots =
        product_of_batch(chunks_, {kChunkTokens, kChunkTokens, depth_}, keys_, transposed_batch(keys_));
    const BatchElement system = square([&](const Indices& at, const Expr& i, const Expr& j) {
      return dots(at, i, j) * rate(at, i) * decay(at, i, j);
    });
    const auto joining = [&](int64_t size) -> BatchElement {
      return [&system, size](const Indices& at, const Expr& i, const Expr& j) {
        return select(equal(i / size, (j / (2 * size) * 2) + 1) && equal(j / size % 2, 0), system(at, i, j),
                      0);
      };
    };
    BatchElement inverse = square([&](const Indices& at, const Expr& i, const Expr& j) {
      return select(equal(i, j), 1, -joining(1)(at, i, j));
    });
    for (int64_t size = 2; size < kChunkTokens; size *= 2) {
      const BatchElement correction =
          product_of_batch(chunks_, cube, product_of_batch(chunks_, cube, inverse, joining(size)), inverse);
      inverse = square([&](const Indices& at, const Expr& i, const Expr& j) {
        return inverse(at, i, j) - correction(at, i, j);
      });
    }
    return inverse;
  }

  /// Collects each chunk's updates, and the products of its queries with the state at its start.
  [[nodiscard]] ir::Recurrence over_chunks(const BatchElement& from_values,
                                           const BatchElement& from_keys) const {
    const BatchElement decayed_keys = elements_of_batch(
        map_of_batch(chunks_, kChunkTokens, depth_, [&](const Indices& at, const Expr& j, const Expr& n) {
          return decay(at, kChunkTokens - 1, j) * keys_(at, j, n);
        }));
    const Shape heads = part(chunks_, 0, 2);
    const Shape output_heads{chunks_[0], x_.output_heads()};
    const auto take_chunk = [&](const std::vector<Tensor>& states, const Expr& chunk) {
      const auto in_chunk = [&](const BatchElement& x) -> BatchElement {
        return [=](const Indices& at, const Expr& row, const Expr& column) {
          return x(joined({at, {chunk}}), row, column);
        };
      };
      const BatchElement state = elements_of_batch(states.front());
      const BatchElement recalled =
          from_keys ? product_of_batch(heads, {kChunkTokens, width_, depth_}, in_chunk(from_keys), state)
                    : nullptr;
      const Tensor updates =
          map_of_batch(heads, kChunkTokens, width_, [&](const Indices& at, const Expr& i, const Expr& n) {
            const Expr update = in_chunk(from_values)(at, i, n);
            return recalled ? update - recalled(at, i, n) : update;
          });
      const BatchElement added =
          product_of_batch(heads, {depth_, width_, kChunkTokens}, transposed_batch(in_chunk(decayed_keys)),
                           elements_of_batch(updates));
      const Tensor next =
          map_of_batch(heads, depth_, width_, [&](const Indices& at, const Expr& m, const Expr& n) {
            return (state(at, m, n) * decay(joined({at, {chunk}}), kChunkTokens - 1, -1)) + added(at, m, n);
          });
      const BatchElement answers =
          product_of_batch(output_heads, {kChunkTokens, width_, depth_},
                           in_chunk(by_chunks(x_.queries, x_.output_heads())), for_output_heads(state));
      return ir::StepResults{{next}, {updates, map_of_batch(output_heads, kChunkTokens, width_, answers)}};
    };
    return ir::recur({x_.initial_state}, chunks_[2], take_chunk);
  }

  /// Lets a batch that has the state's heads be read by the heads of the output.
  [[nodiscard]] BatchElement for_output_heads(const BatchElement& x) const {
    return [this, x](const Indices& at, const Expr& row, const Expr& column) {
      return x(replaced(at, 1, shared_head(x_.values, at[1], x_.output_heads())), row, column);
    };
  }

  /// Both arguments are [chunk, batch, head, token, value feature].
  [[nodiscard]] Tensor outputs(const Tensor& updates, const Tensor& answers) const {
    const auto collected = [](const Tensor& x) { return elements_of_batch(transposed(x, {1, 2, 0, 3, 4})); };
    const Shape batch = replaced(chunks_, 1, x_.output_heads());
    const BatchElement decay_at =
        for_output_heads([&](const Indices& at, const Expr& i, const Expr& j) { return decay(at, i, j); });
    const BatchElement dots =
        product_of_batch(batch, {kChunkTokens, kChunkTokens, depth_},
                         by_chunks(x_.queries, x_.output_heads()), transposed_batch(for_output_heads(keys_)));
    const Tensor weights =
        map_of_batch(batch, kChunkTokens, kChunkTokens, [&](const Indices& at, const Expr& i, const Expr& j) {
          return select(less_equal(j, i), dots(at, i, j) * decay_at(at, i, j), 0);
        });
    const BatchElement within =
        product_of_batch(batch, {kChunkTokens, width_, kChunkTokens}, elements_of_batch(weights),
                         for_output_heads(collected(updates)));
    return ir::map({batch[0], batch[1], x_.tokens(), width_}, [&](const Indices& at) {
      const Indices chunk{at[0], at[1], at[2] / kChunkTokens};
      const Expr i = at[2] % kChunkTokens;
      return (collected(answers)(chunk, i, at[3]) * decay_at(chunk, i, -1)) + within(chunk, i, at[3]);
    });
  }

  const LinearOperands& x_;
  /// The number of features of a key, and of a value.
  Expr depth_;
  Expr width_;
  /// [batch, head of the state, chunk]
  Shape chunks_;
  BatchElement keys_;
  std::optional<Tensor> decays_;
};

}  // namespace

LinearResults chunked_linear_recurrence(const LinearOperands& operands) {
  return ChunkedRecurrence(operands).results();
}

}  // namespace pumice::onnx::ops
