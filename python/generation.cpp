#include "generation.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <pumice/generate.hpp>

#include "gil.hpp"
#include "values.hpp"

namespace nb = nanobind;

namespace pumice::python {
namespace {

/// The feeds refer to the caller's arrays, so the result is only for one call.
GenerateOptions with_inputs(GenerateOptions options, const nb::dict& feeds, const Session* encoder) {
  options.feeds = feeds_of(feeds);
  options.encoder = encoder;
  return options;
}

Generation start_generation(const Session& decoder, const std::vector<TokenIds>& prompts,
                            const GenerateOptions& settings, const nb::dict& feeds, const Session* encoder) {
  const GenerateOptions options = with_inputs(settings, feeds, encoder);
  return without_gil([&] { return Generation(decoder, prompts, options); });
}

Generation start_turn(Conversation& conversation, const TokenIds& tokens, const GenerateOptions& settings,
                      const nb::dict& feeds, const Session* encoder) {
  const GenerateOptions options = with_inputs(settings, feeds, encoder);
  return without_gil([&] { return conversation.generate(tokens, options); });
}

/// Only a Python generator calls this, and one of those cannot run in two threads at once.
nb::object next_token(Generation& generation) {
  const RunOptions options = interruptible(nullptr);
  const std::optional<Token> token = without_gil([&] { return generation.next(options); });
  if (!token) return nb::none();
  return nb::make_tuple(token->row, token->id, token->logprob);
}

}  // namespace

void define_generation(nb::module_& module) {
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<>())
      .def_rw("max_tokens", &GenerateOptions::max_tokens)
      .def_rw("stop", &GenerateOptions::stop)
      .def_rw("stop_sequences", &GenerateOptions::stop_sequences)
      .def_rw("temperature", &GenerateOptions::temperature)
      .def_rw("top_k", &GenerateOptions::top_k)
      .def_rw("top_p", &GenerateOptions::top_p)
      .def_rw("min_p", &GenerateOptions::min_p)
      .def_rw("repetition_penalty", &GenerateOptions::repetition_penalty)
      .def_rw("seed", &GenerateOptions::seed)
      .def_rw("logprobs", &GenerateOptions::logprobs)
      .def_rw("prefill_chunk", &GenerateOptions::prefill_chunk);
  nb::class_<Generation>(module, "Generation")
      .def(nb::new_(&start_generation), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("next", next_token);
  nb::class_<Conversation>(module, "Conversation")
      .def(nb::init<const Session&>())
      .def("generate", start_turn, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("tokens", &Conversation::tokens);
}

}  // namespace pumice::python
