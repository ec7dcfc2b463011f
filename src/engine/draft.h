// The small model that guesses for another.
#pragma once

#include "src/engine/source.h"

namespace llamarada {

// As `locate` does for the model; empty if the source has no draft.
std::filesystem::path locate_draft(Source source);

// Throws Error unless it has the tokens of a model of `vocab_size`: those of
// `vocabulary` where both have one, and else about as many.
Checkpoint open_draft(const Source& source, const std::filesystem::path& path,
                      std::optional<WeightType> weights, int vocab_size,
                      const Vocabulary* vocabulary);

}  // namespace llamarada
