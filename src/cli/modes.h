// The values of -m. Each returns the exit status, or throws.
#pragma once

#include "src/cli/flags.h"

namespace llamarada::cli {

int generate(const Flags& flags);
int chat(const Flags& flags);
int serve(const Flags& flags);
int tokenize(const Flags& flags);
int render_template(const Flags& flags);
int perplexity(const Flags& flags);
int compare(const Flags& flags);
int bench(const Flags& flags);

}  // namespace llamarada::cli
