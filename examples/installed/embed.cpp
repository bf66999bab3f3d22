// Prints MiniLM's hidden states for a row of tokens: embed model.onnx 101 7592 102
#include <pumice/pumice.hpp>

#include <iostream>

int main(int count, char** words) try {
  if (count < 3) throw pumice::ArgumentError("usage: embed MODEL.onnx TOKEN...");
  std::vector<int64_t> tokens;
  for (const char* word : std::span(words + 2, words + count))
    tokens.push_back(std::strtoll(word, nullptr, 10));
  const std::vector<int64_t> shape{1, std::ssize(tokens)};

  pumice::Session session(words[1]);
  const std::vector<pumice::Value> outputs =
      session.run({{"input_ids", {shape, tokens}},
                   {"attention_mask", {shape, std::vector<int64_t>(tokens.size(), 1)}},
                   {"token_type_ids", {shape, std::vector<int64_t>(tokens.size(), 0)}}});
  for (const float state : outputs[0].elements<float>()) std::cout << state << '\n';
  return 0;
} catch (const pumice::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
