#include "models/checks.h"

#include <algorithm>
#include <bitset>
#include <limits>
#include <string_view>

#include "src/base/error.h"

namespace llamarada {
namespace {

void check_range(std::string_view what, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) {
    fail("{} is {}; it must be from {} to {}", what, value, least, most);
  }
}

void check_size(std::string_view what, size_t size, int64_t expected) {
  if (static_cast<int64_t>(size) != expected) fail("{} is {}; it must be {}", what, size, expected);
}

void check_slot(const BackendInfo& info, int slot) {
  check_range("the slot", slot, 0, info.n_slots - 1);
}

void check_long_rope(const Config& config, bool long_rope) {
  const auto lacks_long = [](const Rope& rope) { return rope.long_frequencies.empty(); };
  if (long_rope && std::ranges::any_of(config.ropes, lacks_long)) {
    fail("this model has no long RoPE frequencies; leave long_rope unset");
  }
}

}  // namespace

int check_options(const Config& config, const BackendOptions& options) {
  if (options.context > config.max_context) {
    fail(
        "a context of {} is more than the model's {}; ask for less, or correct the file's figure "
        "with --model-context",
        options.context, config.max_context);
  }
  check_range("the context", options.context, 0, config.max_context);
  check_range("the number of sequences", options.n_slots, 1, kMaxDecodeRows);
  check_range("the number of pages", options.n_pages, 0, std::numeric_limits<int>::max());
  check_range("the number of token ids", options.n_tokens, 0, config.vocab_size);
  check_range("the number of threads", options.n_threads, 0, 1024);
  return options.n_tokens > 0 ? options.n_tokens : config.vocab_size;
}

void check_tokens(int vocab_size, std::span<const Token> tokens) {
  for (const Token token : tokens) check_range("a token id", token, 0, vocab_size - 1);
}

void check_page(const BackendInfo& info, int32_t page) {
  check_range("the page", page, 0, info.n_pages - 1);
}

void check_page(const BackendInfo& info, int32_t page, size_t buffer_bytes) {
  check_page(info, page);
  check_size("the size of a page's buffer", buffer_bytes, info.page_bytes);
}

void check_mapping(const BackendInfo& info, int slot, int first_entry,
                   std::span<const int32_t> pages) {
  check_slot(info, slot);
  const int table_size = ceil_div(info.context, kPageSize);
  check_range("the first page table entry", first_entry, 0, table_size);
  check_range("the number of pages to map", std::ssize(pages), 0, table_size - first_entry);
  for (const int32_t page : pages) check_page(info, page);
}

int check_chunk(const Config& config, const BackendInfo& info, const Chunk& chunk,
                size_t n_logits) {
  const int64_t n_tokens = std::ssize(chunk.tokens);
  check_slot(info, chunk.slot);
  check_range("a chunk's length", n_tokens, 1, std::min(info.max_chunk, info.context));
  check_range("a chunk's position", chunk.position, 0, info.context - n_tokens);
  check_tokens(config.vocab_size, chunk.tokens);
  check_long_rope(config, chunk.long_rope);
  const auto n_wanted = static_cast<int64_t>(n_logits / config.vocab_size);
  check_range("the number of rows of logits", n_wanted, 0, n_tokens);
  check_size("the number of logits", n_logits, n_wanted * config.vocab_size);
  return static_cast<int>(n_wanted);
}

void check_sampling(const Sampling& sampling) {
  check_number(sampling.temperature >= 0, "the temperature", sampling.temperature, "0 or more");
  check_number(sampling.top_k >= 0, "top-k", sampling.top_k, "0 or more");
  check_number(sampling.top_p >= 0 && sampling.top_p <= 1, "top-p", sampling.top_p, "from 0 to 1");
  check_number(sampling.min_p >= 0 && sampling.min_p <= 1, "min-p", sampling.min_p, "from 0 to 1");
  check_number(sampling.repetition_penalty > 0, "the repetition penalty",
               sampling.repetition_penalty, "above 0");
  check_number(true, "the presence penalty", sampling.presence_penalty, "finite");
  check_number(true, "the frequency penalty", sampling.frequency_penalty, "finite");
}

void check_sampling(const Config& config, const BackendInfo& info, int slot,
                    const Sampling& sampling, std::span<const LogitBias> biases) {
  check_slot(info, slot);
  check_sampling(sampling);
  for (const auto& [token, bias] : biases) {
    check_tokens(config.vocab_size, {&token, 1});
    if (!(bias < INFINITY)) fail("a logit bias is {}; it must be finite or minus infinity", bias);
  }
}

void check_text(const Config& config, const BackendInfo& info, std::span<const Token> prompt,
                std::span<const Token> reply) {
  check_range("a text's length", std::ssize(prompt) + std::ssize(reply), 0, info.context);
  check_tokens(config.vocab_size, prompt);
  check_tokens(config.vocab_size, reply);
}

void check_rows(const Config& config, const BackendInfo& info, std::span<const Row> rows) {
  std::bitset<kMaxDecodeRows> taken;
  for (const Row& row : rows) {
    check_slot(info, row.slot);
    if (taken[row.slot]) fail("slot {} has two rows in one step; give it one", row.slot);
    taken[row.slot] = true;
    check_range("a row's position", row.position, 0, info.context - 1);
    check_tokens(config.vocab_size, {&row.token, 1});
    check_long_rope(config, row.long_rope != 0);
  }
}

int max_guesses(int n_rows) { return std::max(kMaxCheckedRows / std::max(n_rows, 1) - 1, 0); }

void check_step(const Config& config, const BackendInfo& info, std::span<const Row> farthest_rows,
                int n_guesses) {
  check_rows(config, info, farthest_rows);
  check_range("the number of guesses", n_guesses, 0,
              max_guesses(static_cast<int>(farthest_rows.size())));
  for (const Row& row : farthest_rows) {
    check_range("a guess's position", int64_t{row.position} + n_guesses, 0, info.context - 1);
  }
}

void check_logits_row(const Config& config, int n_rows, int row, size_t n_logits) {
  check_range("the row", row, 0, n_rows - 1);
  check_size("the number of logits", n_logits, config.vocab_size);
}

}  // namespace llamarada
