/* Pumice's C API, for C and for the foreign function interfaces of other languages.
 *
 * A function that can fail returns a status, and then leaves its results untouched. Text is UTF-8, and ends
 * with a null. What a getter returns lives as long as the object that it was asked of. Objects may be used
 * from several threads at once, and freeing a null one does nothing. */
#pragma once

#include <pumice/export.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The errors of <pumice/error.hpp> that these functions can meet. Later releases may add more. */
typedef enum pumice_status {
  PUMICE_OK = 0,
  PUMICE_MODEL_ERROR = 1,
  PUMICE_UNSUPPORTED_ERROR = 2,
  PUMICE_ARGUMENT_ERROR = 3,
  PUMICE_DEVICE_ERROR = 4,
  PUMICE_INTERNAL_ERROR = 5,
  PUMICE_OUT_OF_HOST_MEMORY = 6
} pumice_status;

/* A number of ONNX's TensorProto.DataType. Those without a name here, such as bfloat16's, work too. */
typedef int32_t pumice_type;
enum {
  PUMICE_FLOAT32 = 1,
  PUMICE_UINT8 = 2,
  PUMICE_INT8 = 3,
  PUMICE_UINT16 = 4,
  PUMICE_INT16 = 5,
  PUMICE_INT32 = 6,
  PUMICE_INT64 = 7,
  PUMICE_STRING = 8,
  PUMICE_BOOL = 9,
  PUMICE_FLOAT16 = 10,
  PUMICE_FLOAT64 = 11,
  PUMICE_UINT32 = 12,
  PUMICE_UINT64 = 13
};

typedef enum pumice_kind {
  PUMICE_TENSOR = 0,
  PUMICE_SEQUENCE = 1,
  PUMICE_MAP = 2,
  PUMICE_NONE = 3
} pumice_kind;

PUMICE_API const char* pumice_version(void);
/* The message of the calling thread's last failure. It lives until the next one. */
PUMICE_API const char* pumice_last_error(void);

/* ---- Values ---- */

typedef struct pumice_value pumice_value;

/* What a value holds. Only the library makes these, so later releases may append fields. */
typedef struct pumice_contents {
  pumice_kind kind;
  pumice_type type;
  size_t rank;
  const int64_t* shape;
  /* A tensor of numbers: dense and row-major, with types of under 8 bits packed as in ONNX. */
  const void* data;
  size_t byte_count;
  /* A tensor of strings. One that holds a null is longer than strlen says. */
  const char* const* strings;
  const size_t* string_lengths;
  /* The items of a sequence, or the keys and then the values of a map. */
  const pumice_value* const* parts;
  size_t part_count;
} pumice_contents;

/* Refers to `data`, which must stay valid and unchanged while the value, or one made from it, lives. */
PUMICE_API pumice_status pumice_value_tensor(pumice_type type, const int64_t* shape, size_t rank,
                                             const void* data, size_t byte_count, pumice_value** value);
/* Copies the strings. `lengths` may be null if each ends at its first null. */
PUMICE_API pumice_status pumice_value_strings(const int64_t* shape, size_t rank, const char* const* strings,
                                              const size_t* lengths, pumice_value** value);
/* The parts may be freed afterwards. `type` is that of the items. */
PUMICE_API pumice_status pumice_value_sequence(pumice_type type, const pumice_value* const* items,
                                               size_t count, pumice_value** value);
PUMICE_API pumice_status pumice_value_map(const pumice_value* keys, const pumice_value* values,
                                          pumice_value** value);
/* Null for null. */
PUMICE_API const pumice_contents* pumice_value_contents(const pumice_value* value);
PUMICE_API void pumice_value_free(pumice_value* value);

/* ---- Sessions ---- */

typedef struct pumice_session pumice_session;

/* What a model declares about an input or output. Later releases may append fields. */
typedef struct pumice_value_info {
  const char* name;
  pumice_kind kind;
  pumice_type type;
  /* -1 where the model states none. */
  ptrdiff_t rank;
  /* A dynamic size is -1, and may have a name; the other names are empty. */
  const int64_t* shape;
  const char* const* dimension_names;
  /* 0 unless it is a map, or a sequence of maps. */
  pumice_type key_type;
  int is_optional;
} pumice_value_info;

/* On Windows `path` is UTF-8, whatever the program's code page.
 * `options` is null, or keys and values by turns and then a null: {"precision", "fp16", NULL}.
 * The keys are "precision", "device" and "keep_fp32", which may repeat. */
PUMICE_API pumice_status pumice_session_open(const char* path, const char* const* options,
                                             pumice_session** session);
PUMICE_API pumice_status pumice_session_open_bytes(const void* model, size_t byte_count,
                                                   const char* const* options, pumice_session** session);
PUMICE_API void pumice_session_free(pumice_session* session);

/* These give null past the last one, for a key that the model lacks, and for a null session. */
PUMICE_API const pumice_value_info* pumice_session_input(const pumice_session* session, size_t index);
PUMICE_API const pumice_value_info* pumice_session_output(const pumice_session* session, size_t index);
PUMICE_API const char* pumice_session_property(const pumice_session* session, const char* key);
PUMICE_API const char* pumice_session_device_name(const pumice_session* session);

/* Fills `outputs` with new values, which the caller frees. With null `output_names` they are the model's
 * first `output_count`. Leave an empty optional out of the inputs. */
PUMICE_API pumice_status pumice_session_run(pumice_session* session, const char* const* input_names,
                                            const pumice_value* const* inputs, size_t input_count,
                                            const char* const* output_names, pumice_value** outputs,
                                            size_t output_count);

/* ---- Generation ---- */

typedef struct pumice_token_ids {
  const int64_t* ids;
  size_t count;
} pumice_token_ids;

/* As GenerateOptions in <pumice/generate.hpp>. Start from PUMICE_GENERATE_DEFAULTS. Later releases may append
 * fields, and tell by `size` which ones a program has. What the pointers refer to is copied. */
typedef struct pumice_generate_options {
  size_t size;
  int64_t max_tokens;
  double top_p;
  double repetition_penalty;
  double temperature;
  int64_t top_k;
  double min_p;
  /* A stop token is a sequence of one. */
  const pumice_token_ids* stop_sequences;
  size_t stop_sequence_count;
  int has_seed;
  uint64_t seed;
  int logprobs;
  int64_t prefill_chunk;
  const char* const* feed_names;
  const pumice_value* const* feeds;
  size_t feed_count;
  const pumice_session* encoder;
} pumice_generate_options;

#define PUMICE_GENERATE_DEFAULTS \
  {sizeof(pumice_generate_options), 256, 1, 1, 0, 0, 0, NULL, 0, 0, 0, 0, 0, NULL, NULL, 0, NULL}

/* Later releases may append fields. */
typedef struct pumice_token {
  /* The position of the token's prompt in the batch. */
  size_t row;
  int64_t id;
  /* NaN unless the options ask for it. */
  float logprob;
} pumice_token;

/* One thread at a time may use a generation. It stays valid when its sessions or its conversation are freed.
 */
typedef struct pumice_generation pumice_generation;

/* The prompts may have different lengths. Null options are the defaults. */
PUMICE_API pumice_status pumice_generate(const pumice_session* decoder, const pumice_token_ids* prompts,
                                         size_t prompt_count, const pumice_generate_options* options,
                                         pumice_generation** generation);
/* Waits for the next token of any row, which lives until the next call. Gives null once all rows have ended.
 */
PUMICE_API pumice_status pumice_generation_next(pumice_generation* generation, const pumice_token** token);
PUMICE_API void pumice_generation_free(pumice_generation* generation);

/* One text that grows turn by turn, and keeps the decoder's cache between turns. */
typedef struct pumice_conversation pumice_conversation;

PUMICE_API pumice_status pumice_conversation_open(const pumice_session* decoder,
                                                  pumice_conversation** conversation);
/* Generates what follows the text so far and then `tokens`. The text gains those and the generated tokens. */
PUMICE_API pumice_status pumice_conversation_generate(pumice_conversation* conversation,
                                                      const int64_t* tokens, size_t token_count,
                                                      const pumice_generate_options* options,
                                                      pumice_generation** generation);
PUMICE_API void pumice_conversation_free(pumice_conversation* conversation);

#ifdef __cplusplus
}
#endif
