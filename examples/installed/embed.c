/* Prints MiniLM's hidden states for a row of tokens: embed model.onnx 101 7592 102
 * Build it with: cc embed.c $(pkg-config --cflags --libs pumice) */
#include <pumice/pumice.h>
#include <stdio.h>
#include <stdlib.h>

enum { kInputs = 3, kMostTokens = 512 };

static void check(pumice_status status) {
  if (status == PUMICE_OK) return;
  fprintf(stderr, "%s\n", pumice_last_error());
  exit(1);
}

int main(int count, char** words) {
  if (count < 3 || count - 2 > kMostTokens) {
    fprintf(stderr, "usage: embed MODEL.onnx TOKEN...\n");
    return 1;
  }
  const char* names[kInputs] = {"input_ids", "attention_mask", "token_type_ids"};
  const int64_t shape[] = {1, count - 2};
  static int64_t rows[kInputs][kMostTokens];
  for (int i = 0; i < shape[1]; ++i) {
    rows[0][i] = strtoll(words[i + 2], NULL, 10);
    rows[1][i] = 1;
  }

  pumice_session* session = NULL;
  check(pumice_session_open(words[1], NULL, &session));
  pumice_value* inputs[kInputs];
  for (int i = 0; i < kInputs; ++i) {
    check(pumice_value_tensor(PUMICE_INT64, shape, 2, rows[i], shape[1] * sizeof(int64_t), &inputs[i]));
  }
  pumice_value* output = NULL;
  check(pumice_session_run(session, names, (const pumice_value* const*)inputs, kInputs, NULL, &output, 1));

  const pumice_contents* states = pumice_value_contents(output);
  for (size_t i = 0; i < states->byte_count / sizeof(float); ++i)
    printf("%g\n", ((const float*)states->data)[i]);

  pumice_value_free(output);
  for (int i = 0; i < kInputs; ++i) pumice_value_free(inputs[i]);
  pumice_session_free(session);
  return 0;
}
