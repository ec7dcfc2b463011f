#include "tests/engine/fake_backend.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "kernels/cpu/lookup.h"
#include "src/base/error.h"

namespace llamarada::test {
namespace {

constexpr uint64_t kPoisonKey = 1;
constexpr uint64_t kTokenBits = 0xffff;  // of a key

void require(bool holds, const char* broken_rule) {
  if (!holds) throw std::logic_error(broken_rule);
}

uint64_t key_of(Token token, int position, bool long_rope) {
  if (token == FakeBackend::kPoison) return kPoisonKey;
  return (mix_bits((uint64_t{1} + position) << 32 | token << 1 | long_rope) & ~kTokenBits) | token;
}

template <class KeyAt>
Token sample(uint64_t seed, int position, int echo_percent, const KeyAt& key_at) {
  uint64_t hash = seed;
  for (int i = 0; i <= position; ++i) {
    if (key_at(i) == kPoisonKey) return kNonFiniteLogits;
    hash += key_at(i);
  }
  const int echoed = position + 1 - FakeBackend::kEchoDistance;
  if (echoed >= 0 && std::cmp_less(mix_bits(~hash) % 100, echo_percent)) {
    return static_cast<Token>(key_at(echoed) & kTokenBits);
  }
  return static_cast<Token>(10 + mix_bits(hash) % (FakeBackend::kVocabSize - 10));
}

}  // namespace

FakeBackend::FakeBackend(const FakeShape& shape)
    : info_{.device = "fake",
            .context = shape.context,
            .n_slots = shape.n_slots,
            .n_pages = shape.n_pages,
            .max_chunk = shape.max_chunk,
            .max_in_flight = shape.max_in_flight,
            .page_bytes = kPageSize * sizeof(uint64_t),
            .checking_cost = 0.15F,
            .guess_cost = 0.01F},
      long_rope_after_(shape.long_rope_after),
      echo_percent_(shape.echo_percent),
      pages_(shape.n_pages),
      tables_(shape.n_slots, std::vector<int32_t>(ceil_div(shape.context, kPageSize), -1)),
      seeds_(shape.n_slots),
      histories_(shape.n_slots, std::vector<Token>(shape.context + 1)),
      ring_(shape.max_in_flight) {}

Config FakeBackend::config() const {
  Config config;
  config.vocab_size = kVocabSize;
  config.long_rope_after = long_rope_after_;
  return config;
}

std::vector<Token> FakeBackend::reply_to(std::vector<Token> prompt, uint64_t seed,
                                         int n_tokens) const {
  for (int i = 0; i < n_tokens; ++i) {
    const int size = static_cast<int>(prompt.size());
    const bool long_rope = long_rope_after_ > 0 && size > long_rope_after_;
    prompt.push_back(sample(seed, size - 1, echo_percent_,
                            [&](int at) { return key_of(prompt[at], at, long_rope); }));
  }
  return {prompt.end() - n_tokens, prompt.end()};
}

uint64_t& FakeBackend::key(int slot, int position) {
  require(position < info_.context, "a position is past the context");
  return pages_.at(tables_.at(slot)[position / kPageSize])[position % kPageSize];
}

void FakeBackend::map_pages(int slot, int first_entry, std::span<const int32_t> pages) {
  ++calls.mappings;
  for (const int32_t page : pages) tables_.at(slot).at(first_entry++) = page;
}

void FakeBackend::copy_page(int32_t from, int32_t to) {
  ++calls.copies;
  require(from != to, "a page is copied onto itself");
  pages_.at(to) = pages_.at(from);
}

void FakeBackend::read_page(int32_t page, std::span<std::byte> out) {
  ++calls.reads;
  std::memcpy(out.data(), &pages_.at(page), out.size());
}

void FakeBackend::write_page(int32_t page, std::span<const std::byte> bytes) {
  ++calls.writes;
  std::memcpy(&pages_.at(page), bytes.data(), bytes.size());
}

void FakeBackend::prefill(const Chunk& chunk, std::span<float> logits) {
  require(!chunk.tokens.empty() && std::ssize(chunk.tokens) <= info_.max_chunk, "a bad chunk size");
  int position = chunk.position;
  for (const Token token : chunk.tokens) {
    key(chunk.slot, position) = key_of(token, position, chunk.long_rope);
    ++position;
  }
  calls.chunks.emplace_back(chunk.position, position);
  for (; !logits.empty(); logits = logits.first(logits.size() - kVocabSize)) {
    std::ranges::fill(logits.last(kVocabSize), static_cast<float>(--position));
  }
}

void FakeBackend::set_sampling(int slot, const Sampling& sampling, std::span<const LogitBias>,
                               std::span<const Token> prompt, std::span<const Token> reply) {
  ++calls.others;
  seeds_.at(slot) = sampling.seed;
  std::ranges::copy(reply, std::ranges::copy(prompt, histories_[slot].begin()).out);
}

void FakeBackend::set_rows(std::span<const Row> rows) {
  ++calls.set_rows;
  require(n_launched_ == n_collected_, "set_rows with a step in flight");
  rows_.assign(rows.begin(), rows.end());
  for (size_t i = 0; i < rows.size(); ++i) farthest_.at(i) = rows[i].position;
  calls.most_rows = std::max(calls.most_rows, static_cast<int>(rows.size()));
}

void FakeBackend::launch(int n_guesses) {
  if (std::exchange(fail_next_launch, false)) fail("the device failed");
  const int n_in_flight = n_launched_ - n_collected_;
  require(n_in_flight < info_.max_in_flight, "too many steps in flight");
  ++calls.launches;
  calls.starved += n_in_flight == 0;
  calls.most_in_flight = std::max(calls.most_in_flight, n_in_flight + 1);

  if (n_guesses != 0) {
    require(n_guesses > 0 && std::ssize(rows_) * (1 + n_guesses) <= kMaxCheckedRows,
            "a bad number of guesses");
    calls.most_in_flight_with_guesses =
        std::max(calls.most_in_flight_with_guesses, n_in_flight + 1);
  }

  Step& step = ring_[n_launched_++ % ring_.size()];
  step.n_guesses = last_n_guesses_ = n_guesses;
  for (size_t i = 0; i < rows_.size(); ++i) {
    farthest_[i] += 1 + n_guesses;
    key(rows_[i].slot, farthest_[i] - 1);  // must be within reach
    step.sampled[i] = advance(rows_[i], n_guesses);
  }
}

// Wrong guesses leave their keys behind, as on a real device.
Sampled FakeBackend::advance(Row& row, int n_guesses) {
  Token* history = histories_[row.slot].data();
  const Match match =
      n_guesses > 0 ? cpu::best_match(std::span(history, row.position + 1)) : Match{};
  const auto token_of = [&](int i) {
    return i == 0 ? row.token : guess_from(history, row.position, match, i - 1);
  };
  Sampled sampled;
  for (int i = 0; i <= n_guesses; ++i) {
    const int position = row.position + i;
    key(row.slot, position) = key_of(token_of(i), position, row.long_rope != 0);
    sampled.places[i] = sample(seeds_[row.slot], position, echo_percent_,
                               [&](int at) { return key(row.slot, at); });
  }
  sampled.count = count_accepted(sampled.places.data(), n_guesses, token_of);
  for (const Token token : sampled.tokens())
    history[++row.position] = row.token = std::max(token, 0);
  calls.guesses += n_guesses;
  calls.right_guesses += sampled.count - 1;
  return sampled;
}

std::span<const Sampled> FakeBackend::collect() {
  require(n_collected_ < n_launched_, "collect with no step in flight");
  const Step& step = ring_[n_collected_++ % ring_.size()];
  for (size_t i = 0; i < rows_.size(); ++i)
    farthest_[i] -= 1 + step.n_guesses - step.sampled[i].count;
  return std::span(step.sampled).first(rows_.size());
}

void FakeBackend::read_logits(int row, std::span<float> out) {
  ++calls.others;
  require(n_launched_ == n_collected_, "read_logits with a step in flight");
  require(last_n_guesses_ == 0, "read_logits after guesses");
  std::ranges::fill(out, static_cast<float>(rows_.at(row).position - 1));
}

}  // namespace llamarada::test
