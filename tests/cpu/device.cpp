#include "tests/cpu/device.h"

#include <numeric>

namespace llamarada::test {

Driver::Driver(std::unique_ptr<Backend> backend, int vocab_size)
    : backend_(std::move(backend)), vocab_size_(vocab_size) {
  const BackendInfo& info = backend_->info();
  std::vector<int32_t> pages(ceil_div(info.context, kPageSize));
  for (int slot = 0; slot < info.n_slots; ++slot) {
    std::iota(pages.begin(), pages.end(), slot * pages.size());
    backend_->map_pages(slot, 0, pages);
    backend_->set_sampling(slot, {.temperature = 0}, {}, {}, {});
  }
}

Floats Driver::prefill(int slot, int position, std::span<const Token> tokens, int n_wanted,
                       bool long_rope) const {
  Floats logits(n_wanted * vocab_size_, NAN);
  backend_->prefill({slot, position, tokens, long_rope}, logits);
  return logits;
}

std::vector<Tokens> Driver::decode(const std::vector<Row>& rows, int n_steps) const {
  std::vector<Tokens> sampled(rows.size());
  backend_->set_rows(rows);
  for (int launched = 0, collected = 0; collected < n_steps; ++collected) {
    for (; launched < std::min(n_steps, collected + backend_->info().max_in_flight); ++launched) {
      backend_->launch(0);
    }
    const std::span<const Sampled> step = backend_->collect();
    EXPECT_EQ(step.size(), rows.size());
    for (size_t r = 0; r < step.size(); ++r) {
      EXPECT_EQ(step[r].count, 1);
      sampled.at(r).push_back(step[r].places[0]);
    }
  }
  return sampled;
}

Floats Driver::decode_logits(const Row& row) const {
  decode({row});
  return logits(0);
}

Floats Driver::logits(int row) const {
  Floats logits(vocab_size_, NAN);
  backend_->read_logits(row, logits);
  return logits;
}

void DeviceTest::SetUp() {
  if (GetParam() == "cuda" && !why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
}

Driver DeviceTest::load(const Model& model, const BackendOptions& options) {
  const auto make = GetParam() == "cuda" ? make_cuda_backend : make_cpu_backend;
  return {make(model, options), model.config.vocab_size};
}

}  // namespace llamarada::test
