// The fixture of the tests that hold for every back end.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "models/backend.h"
#include "tests/support/random.h"

#define INSTANTIATE_FOR_DEVICES(Suite)                                \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param; })

namespace llamarada::test {

using Floats = std::vector<float>;
using Tokens = std::vector<Token>;

// A back end, and the few calls that an engine would make of it.
class Driver {
 public:
  // Maps each slot's whole context to pages of its own, in order.
  Driver(std::unique_ptr<Backend> backend, int vocab_size);

  Backend* operator->() const { return backend_.get(); }

  // Returns the logits of the last `n_wanted` tokens.
  Floats prefill(int slot, int position, std::span<const Token> tokens, int n_wanted = 0,
                 bool long_rope = false) const;
  // Runs `n_steps` decode steps; the result is [n_rows][n_steps].
  std::vector<Tokens> decode(const std::vector<Row>& rows, int n_steps = 1) const;
  // One decode step of one row.
  Floats decode_logits(const Row& row) const;
  Floats logits(int row) const;

 private:
  std::unique_ptr<Backend> backend_;
  int64_t vocab_size_;
};

class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  static Driver load(const Model& model, const BackendOptions& options = {});

  // Of logits that two orders of summation give: float32's rounding, or bfloat16's.
  static double rounding(const Driver& driver) { return driver->info().float32 ? 1e-4 : 3e-2; }
};

}  // namespace llamarada::test
