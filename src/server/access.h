// Who may use the server.
#pragma once

#include <string>

#include "src/server/http.h"

namespace llamarada::server {

// Each throws ApiError.

// Keeps web pages from elsewhere off a loopback server. Such a page either names itself in Origin
// or, having pointed its own name at this machine, in Host. `own_host` is as a URL has it.
void require_local(const HttpRequest& request, const std::string& own_host);

void require_key(const HttpRequest& request, const std::string& api_key);

}  // namespace llamarada::server
