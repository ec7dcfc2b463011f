// Serves logits to the tests in this folder, straight from a back end. One process answers many
// requests, as starting CUDA takes longer than any of them.
//
// A request is a line of JSON:
//   model, device     a path, and "cpu" or "cuda"
//   tokens            ids, separated by spaces
//   n_prefill         so many of them go through prefill, and the rest through decode steps
//   n_greedy          further steps, each on the token that the one before sampled
//   weights, rope_theta, rope_llama3_factor, norm_eps     as in CheckpointOptions; optional
// The reply is "error MESSAGE", or "ok ROWS VOCAB_SIZE" and the tokens that decode steps sampled.
// After an "ok" line come the float32 logits, a row for each position.
#include <algorithm>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>

#include "models/backend.h"
#include "src/base/error.h"
#include "src/formats/checkpoint.h"
#include "src/formats/json_view.h"

namespace llamarada {
namespace {

CheckpointOptions options_of(const JsonView& request) {
  const auto number = [&](std::string_view key) {
    return request[key] ? std::optional(request[key].number()) : std::nullopt;
  };
  CheckpointOptions options;
  options.rope_theta = number("rope_theta");
  options.rope_llama3_factor = number("rope_llama3_factor");
  options.norm_eps = number("norm_eps");
  for (const WeightType type : {WeightType::kBF16, WeightType::kQ8_0, WeightType::kQ4_K}) {
    if (request["weights"] && request["weights"].text() == name_of(type)) options.weights = type;
  }
  return options;
}

// With one sequence of `length` positions mapped, and sampled greedily.
std::unique_ptr<Backend> start(const Model& model, std::string_view device, int length) {
  BackendOptions options;
  options.context = length;
  auto backend =
      device == "cuda" ? make_cuda_backend(model, options) : make_cpu_backend(model, options);
  std::vector<int32_t> pages(ceil_div(length, kPageSize));
  std::iota(pages.rbegin(), pages.rend(), 0);
  backend->map_pages(0, 0, pages);
  backend->set_sampling(0, {.temperature = 0}, {}, {}, {});
  return backend;
}

void answer(const JsonView& request) {
  const Checkpoint checkpoint = load_checkpoint(request["model"].text(), options_of(request));
  const Config& config = checkpoint.model.config;
  std::istringstream words(std::string(request["tokens"].text()));
  const std::vector<Token> tokens(std::istream_iterator<Token>(words), {});
  const int n_tokens = static_cast<int>(tokens.size());
  const int n_prefill = static_cast<int>(request["n_prefill"].integer());
  const int length = n_tokens + static_cast<int>(request["n_greedy"].integer());
  const bool long_rope = config.long_rope_after > 0 && length > config.long_rope_after;

  const auto backend = start(checkpoint.model, request["device"].text(), length);
  std::vector<float> logits(int64_t{length} * config.vocab_size);
  const auto rows = [&](int64_t first, int64_t count) {
    return std::span(logits).subspan(first * config.vocab_size, count * config.vocab_size);
  };
  for (int position = 0; position < n_prefill; position += backend->info().max_chunk) {
    const int count = std::min(backend->info().max_chunk, n_prefill - position);
    backend->prefill({0, position, std::span(tokens).subspan(position, count), long_rope},
                     rows(position, count));
  }
  std::string sampled;
  for (int position = n_prefill; position < length; ++position) {
    if (position < n_tokens) {
      const Row row{0, position, tokens[position], long_rope ? 1 : 0};
      backend->set_rows({&row, 1});
    }
    backend->launch(0);
    sampled += formatted(" {}", backend->collect().front().tokens().front());
    backend->read_logits(0, rows(position, 1));
  }
  backend->synchronize();

  std::cout << "ok " << length << ' ' << config.vocab_size << sampled << '\n';
  std::cout.write(reinterpret_cast<const char*>(logits.data()),
                  static_cast<std::streamsize>(logits.size() * sizeof(float)));
}

}  // namespace
}  // namespace llamarada

int main() {
  std::cout << llamarada::why_no_gpu() << '\n' << std::flush;  // an empty line: there is a GPU
  for (std::string line; std::getline(std::cin, line); std::cout.flush()) {
    try {
      llamarada::answer(llamarada::JsonView::parse(line, "the request"));
    } catch (const llamarada::Error& error) {
      std::cout << "error " << error.what() << '\n';
    }
  }
}
