// -m serve: the HTTP API and the chat page.
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "kernels/step.h"
#include "src/base/error.h"
#include "src/cli/console.h"
#include "src/cli/modes.h"
#include "src/cli/session.h"
#include "src/server/server.h"

namespace llamarada::cli {
namespace {

// Without the folders above it, which are no business of a client's.
std::string name_of_model(const std::string& model) {
  if (model.starts_with("hf:")) return model.substr(3);
  std::error_code reported_by_loading;
  const auto path = std::filesystem::absolute(model, reported_by_loading).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

}  // namespace

int serve(const Flags& flags) {
  if (flags.cache_positions > 0 && flags.cache_positions < flags.engine.backend.context) {
    fail("--cache {} cannot hold one --context of {}; raise the first or lower the second",
         flags.cache_positions, flags.engine.backend.context);
  }
  server::ServerOptions options = flags.server;
  const char* key = std::getenv("LLAMARADA_API_KEY");
  if (options.api_key.empty() && key != nullptr) options.api_key = key;
  if (options.model_name.empty()) options.model_name = name_of_model(flags.engine.source.model);
  options.on_notice = print_note;
  options.set_defaults = [&](Request& request) {
    request.sampling = flags.sampling_over(request.sampling);
    request.max_tokens = flags.max_tokens.value_or(request.max_tokens);
  };
  server::Server server(std::move(options));

  EngineOptions sized = flags.engine;
  sized.backend.n_slots = flags.n_slots;
  sized.backend.n_pages = ceil_div(flags.cache_positions, kPageSize);
  Engine& engine = open_engine(sized);
  // A model may have no template, but one that was named must work.
  if (!sized.source.chat_template.empty()) engine.chat_template();
  server.run(engine);
  return 0;
}

}  // namespace llamarada::cli
