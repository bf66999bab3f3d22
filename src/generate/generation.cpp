#include <pumice/generate.hpp>

#include "generate/loop.hpp"

namespace pumice {

// A class that is nested in an exported one is exported too, so these have no functions of their own.
struct Generation::State {
  generate::Loop loop;
};

struct Conversation::State {
  std::shared_ptr<generate::Decoder> decoder;
  std::shared_ptr<generate::History> history = std::make_shared<generate::History>();
};

Generation::Generation(const Session& decoder, const std::vector<TokenIds>& prompts,
                       const GenerateOptions& options)
    : state_(new State{{generate::Decoder::of(decoder), prompts, options}}) {}
Generation::Generation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<Token> Generation::next(const RunOptions& options) { return state_->loop.next(options); }

Conversation::Conversation(const Session& decoder) : state_(new State{generate::Decoder::of(decoder)}) {}
Conversation::Conversation(Conversation&&) noexcept = default;
Conversation& Conversation::operator=(Conversation&&) noexcept = default;
Conversation::~Conversation() = default;

Generation Conversation::generate(const TokenIds& tokens, const GenerateOptions& options) {
  const std::scoped_lock lock(state_->history->mutex);
  TokenIds prompt = state_->history->text;
  prompt.insert(prompt.end(), tokens.begin(), tokens.end());
  std::unique_ptr<Generation::State> turn(
      new Generation::State{{state_->decoder, {std::move(prompt)}, options}});
  turn->loop.continue_from(state_->history);
  return Generation(std::move(turn));
}

TokenIds Conversation::tokens() const {
  const std::scoped_lock lock(state_->history->mutex);
  return state_->history->text;
}

}  // namespace pumice
