#include "codegen/key_range_hook.hpp"

#include "codegen/code_block.hpp"
#include "schedule/key_range.hpp"

namespace pumice::codegen {

std::string key_range_hook(const passes::Kernel& kernel, const ir::Indices& batch_axes,
                           const ir::Indices& query_axes, ShaderBuilder& builder) {
  const Expr first = expr::variable(0, expr::kIndex);
  const Expr last = expr::variable(1, expr::kIndex);
  // `max` shows that they are not negative, so that a division of them needs no branch.
  const std::optional<schedule::KeyRange> range =
      schedule::key_range_of(kernel, query_axes, max(first, 0), max(last, 0));
  if (!range) return definition("HAS_KEY_RANGE", 0);

  const Expr batch = expr::axis(0, passes::count_of(batch_axes));
  auto names = argument_names({batch}, {"batch"});
  names.insert({{first, "first_query"}, {last, "last_query"}});
  schedule::Point point;
  schedule::LinearIndex(batch_axes).place(batch, 0, point);
  expr::Rewriter in_this_batch = schedule::at_point(std::move(point));
  CodeBlock block(builder, std::move(names));
  block.statement(text("int end = clamp({}, 0, KEYS);", block.value(in_this_batch(range->end))));
  block.statement(text("return ivec2(clamp({}, 0, end), end);", block.value(in_this_batch(range->begin))));
  return definition("HAS_KEY_RANGE", 1) +
         text("ivec2 key_range(int batch, int first_query, int last_query) {{\n{}}}\n", block.code());
}

}  // namespace pumice::codegen
