// The figures that every front end reports, measured one way.
#pragma once

#include <span>

#include "llamarada/request.h"
#include "llamarada/statistics.h"
#include "models/backend.h"

namespace llamarada {

// Of requests that were submitted together and ran as one batch.
Speed speed_of(std::span<const Outcome> batch, const Config& config, const BackendInfo& info);

}  // namespace llamarada
