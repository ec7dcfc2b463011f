#pragma once

#include "llamarada/sampling.h"
#include "src/formats/checkpoint.h"

namespace llamarada {

// `sampling` with the settings that `chosen` has.
inline Sampling overridden(Sampling sampling, const SamplingDefaults& chosen) {
  sampling.temperature = chosen.temperature.value_or(sampling.temperature);
  sampling.top_k = chosen.top_k.value_or(sampling.top_k);
  sampling.top_p = chosen.top_p.value_or(sampling.top_p);
  sampling.min_p = chosen.min_p.value_or(sampling.min_p);
  sampling.repetition_penalty = chosen.repetition_penalty.value_or(sampling.repetition_penalty);
  return sampling;
}

}  // namespace llamarada
