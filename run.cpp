#include <cstdlib>
#include <exception>

#include "src/cli/console.h"
#include "src/cli/flags.h"
#include "src/cli/modes.h"

namespace llamarada::cli {
namespace {

// An OpenMP thread spins for milliseconds before it sleeps. If another program takes a core, the
// thread that it waits for cannot run meanwhile, and each of a step's hundreds of barriers costs
// that long. This runs before OpenMP reads its settings, and cuts the spin to tens of microseconds.
[[gnu::constructor(101)]] void shorten_spinning() {
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) setenv("GOMP_SPINCOUNT", "2000", /*replace=*/0);
}

// Any thread may call it, so no destructor runs.
[[noreturn]] void exit_with_cause() {
  print_error(describe(std::current_exception()));
  std::_Exit(1);
}

int run_mode(const Flags& flags) {
  switch (flags.mode) {
    case Mode::kChat:
      return chat(flags);
    case Mode::kServe:
      return serve(flags);
    case Mode::kTokenize:
      return tokenize(flags);
    case Mode::kTemplate:
      return render_template(flags);
    case Mode::kPerplexity:
      return perplexity(flags);
    case Mode::kCompare:
      return compare(flags);
    case Mode::kBench:
      return bench(flags);
    case Mode::kGenerate:
      break;
  }
  return generate(flags);
}

}  // namespace
}  // namespace llamarada::cli

int main(int argc, char** argv) {
  namespace cli = llamarada::cli;
  std::set_terminate(cli::exit_with_cause);  // for a failure that its thread cannot recover from
  try {
    const std::optional<cli::Flags> flags = cli::parse_flags(argc, argv);
    return flags ? cli::run_mode(*flags) : 0;
  } catch (...) {
    cli::exit_with_cause();
  }
}
