// What the server has done, for Prometheus.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "llamarada/request.h"
#include "llamarada/statistics.h"

namespace llamarada::server {

struct Histogram {
  static constexpr std::array kBounds = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                         0.25,   0.5,   1.,     2.5,   5.,   10.,   30.,  60.};

  void add(double seconds);

  std::array<int64_t, kBounds.size() + 1> counts = {};  // the last is beyond every bound
  double sum = 0;
};

struct Metrics {
  void add(const Outcome& outcome);
  std::string text() const;  // in the exposition format

  Load load;
  int n_pages = 0;
  int64_t n_prompt = 0, n_cached = 0, n_generated = 0;  // tokens of sequences that have ended
  int64_t n_steps = 0;                                  // that gave the generated ones
  std::array<int64_t, static_cast<int>(Finish::kFailed) + 1> n_ended = {};
  Histogram first_token, between_tokens;
  std::map<int, int64_t> n_refusals;  // by HTTP status
};

}  // namespace llamarada::server
