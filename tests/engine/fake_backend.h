// A back end with several steps in flight, whose "model" is a hash: a position's key is a hash of
// its token, and a sample is a hash of every key that the page table reaches. So a wrong page, a
// stale key or a lost token changes the text. It throws when the Backend contract is broken.
#pragma once

#include <array>
#include <vector>

#include "models/backend.h"

namespace llamarada::test {

struct FakeShape {
  int context = 1024;
  int n_slots = 4;
  int n_pages = 64;
  int max_chunk = 128;
  int max_in_flight = 4;
  int long_rope_after = 0;
  int echo_percent =
      0;  // of samples, those that repeat the token kEchoDistance back, as lookup guesses
};

class FakeBackend : public Backend {
 public:
  static constexpr int kVocabSize = 1000;
  static constexpr Token kPoison = 7;  // in a sequence, makes its logits non-finite; never sampled
  static constexpr int kEchoDistance = 11;

  struct Calls {
    int launches = 0, set_rows = 0, mappings = 0, copies = 0, reads = 0, writes = 0, others = 0;
    int most_in_flight = 0, most_rows = 0;
    int guesses = 0, right_guesses = 0;       // over all rows
    int most_in_flight_with_guesses = 0;      // at the launch of a step that had some
    int starved = 0;                          // launches that found no step in flight
    std::vector<std::pair<int, int>> chunks;  // first position, end
  };

  explicit FakeBackend(const FakeShape& shape);

  Config config() const;
  // What a request must get, however it is scheduled.
  std::vector<Token> reply_to(std::vector<Token> prompt, uint64_t seed, int n_tokens) const;

  Calls calls;
  bool fail_next_launch = false;

  const BackendInfo& info() const override { return info_; }
  void map_pages(int slot, int first_entry, std::span<const int32_t> pages) override;
  void copy_page(int32_t from, int32_t to) override;
  void read_page(int32_t page, std::span<std::byte> out) override;
  void write_page(int32_t page, std::span<const std::byte> bytes) override;
  // Each logit of a row is the row's position.
  void prefill(const Chunk& chunk, std::span<float> logits) override;
  void set_sampling(int slot, const Sampling& sampling, std::span<const LogitBias> biases,
                    std::span<const Token> prompt, std::span<const Token> reply) override;
  void set_rows(std::span<const Row> rows) override;
  void launch(int n_guesses) override;
  std::span<const Sampled> collect() override;
  void read_logits(int row, std::span<float> out) override;
  void synchronize() override { ++calls.others; }
  double measure_read_limit() override { return ++calls.others; }
  BusTraffic bus_traffic() const override { return {}; }

 private:
  uint64_t& key(int slot, int position);
  Sampled advance(Row& row, int n_guesses);

  BackendInfo info_;
  int long_rope_after_, echo_percent_;
  std::vector<std::array<uint64_t, kPageSize>> pages_;
  std::vector<std::vector<int32_t>> tables_;  // [n_slots, entries]; -1: never mapped
  std::vector<uint64_t> seeds_;
  std::vector<std::vector<Token>> histories_;  // [n_slots, context + 1]
  std::vector<Row> rows_;
  int last_n_guesses_ = 0;
  struct Step {
    std::array<Sampled, kMaxDecodeRows> sampled;
    int n_guesses = 0;
  };
  std::vector<Step> ring_;  // [max_in_flight]
  std::array<int, kMaxDecodeRows>
      farthest_{};  // each row's position if all guesses in flight were right
  int n_launched_ = 0, n_collected_ = 0;
};

}  // namespace llamarada::test
