#pragma once

#include <cstdint>

namespace llamarada {

using Token = int32_t;

}  // namespace llamarada
