// A small model that picks a decoder's next token on the device, so that the logits need not be downloaded.
#pragma once

#include "runtime/user_operators.hpp"

namespace pumice::runtime {

struct SamplerForm {
  ElementType logits;
  ElementType mask;
  ElementType ids;
  bool is_greedy;
};

/// Its inputs are `logits` [1, positions, tokens], of which the last position counts, and `attention_mask`
/// [1, length]. Unless it is greedy, it also takes the float32 scalars `temperature` and `top_p`, and the
/// uint32 `seed`. Its outputs are the int64 `token` [1], the same as `next_ids` [1, 1], and `longer_mask`,
/// which has one more 1.
ModelWithOperators token_sampler(const SamplerForm& form);

}  // namespace pumice::runtime
