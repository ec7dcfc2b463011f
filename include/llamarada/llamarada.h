// The C API: one generation at a time, over llamarada/engine.h.
//
// A function that fails returns false, 0 or NULL, and llamarada_error then has the cause. Strings
// are UTF-8. A NULL pointer is a failure, unless a comment allows it or its array is empty. One
// thread at a time may generate with an engine, while any thread calls the functions that take it
// as const, or cancels. A callback must return, and must not close the engine.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

typedef struct llamarada_engine llamarada_engine;

typedef enum { LLAMARADA_AUTO, LLAMARADA_CUDA, LLAMARADA_CPU } llamarada_device;

// Every field but `model` may be zero or NULL, for its default.
typedef struct {
  const char* model;                              // a file, a folder or hf:owner/name[:file]
  const char *tokenizer, *chat_template, *draft;  // as in llamarada::Source
  llamarada_device device;
  int context;    // positions; 0: the most that the model allows and memory holds
  int n_threads;  // of the CPU; 0: one for each core
  // What the user should know, from llamarada_open and from tokenizing.
  void (*on_notice)(const char* line, void* user);
  void* user;
} llamarada_options;

typedef struct {
  const char* role;  // "system", "user" or "assistant"
  const char* content;
} llamarada_message;

// Start from llamarada_new_request. What a callback is given is valid until it returns.
typedef struct {
  float temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
  int top_k;
  uint64_t seed;
  int max_tokens;
  const char* const* stops;  // [n_stops]: the reply ends before the first of these
  size_t n_stops;
  bool starts_text;  // true for a chat's reply; false if the reply continues the prompt's text

  // Each may be NULL.
  void (*on_text)(const char* text, size_t size,
                  void* user);                  // whole characters, not NUL-terminated
  bool (*on_token)(int32_t token, void* user);  // false stops the reply before this token's text
  // The logits that follow each position from `logits_from` on; if that is negative, from the
  // prompt's last, which has them only if max_tokens is 1 or more.
  void (*on_logits)(int position, const float* logits, size_t n_logits, void* user);
  int logits_from;
  void* user;
} llamarada_request;

typedef enum {
  LLAMARADA_END_TOKEN,
  LLAMARADA_STOPPED,  // by a stop string or on_token
  LLAMARADA_TOKEN_LIMIT,
  LLAMARADA_CONTEXT_FULL,
  LLAMARADA_CANCELLED,
} llamarada_finish;

typedef struct {
  llamarada_finish finish;
  int n_cached;     // of the prompt's tokens, those that earlier requests had computed
  int n_generated;  // an end token counts
} llamarada_outcome;

// One line on the calling thread's last failure, valid until its next.
const char* llamarada_error(void);

llamarada_engine* llamarada_open(const llamarada_options* options);
void llamarada_close(llamarada_engine* engine);  // takes NULL too
int llamarada_context(const llamarada_engine* engine);

// These three do what Engine's members of the same names do. Give each result to llamarada_free.
int32_t* llamarada_tokenize(const llamarada_engine* engine, const char* text, size_t size,
                            size_t* n_tokens);
int32_t* llamarada_tokenize_chat(const llamarada_engine* engine, const llamarada_message* messages,
                                 size_t n_messages, size_t* n_tokens);
// A NUL follows the text's `size` bytes.
char* llamarada_decode(const llamarada_engine* engine, const int32_t* tokens, size_t n_tokens,
                       size_t* size);
void llamarada_free(void* result);

// Fills in the sampling that the model's makers recommend, a fresh seed, and no limit or callback.
bool llamarada_new_request(const llamarada_engine* engine, llamarada_request* request);
// Returns when the reply has ended. `outcome` may be NULL.
bool llamarada_generate(llamarada_engine* engine, const int32_t* prompt, size_t n_prompt,
                        const llamarada_request* request, llamarada_outcome* outcome);
// Ends the generation under way, if there is one, within a step. A signal handler may call it too.
void llamarada_cancel(llamarada_engine* engine);  // takes NULL too

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif
