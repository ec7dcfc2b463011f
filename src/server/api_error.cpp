#include "src/server/api_error.h"

#include "src/server/json.h"

namespace llamarada::server {

std::string ApiError::json() const {
  const char* type = status_ >= 500   ? "server_error"
                     : status_ == 429 ? "rate_limit_error"
                                      : "invalid_request_error";
  return formatted(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                   json_text(what()), type, json_text_or_null(param_), json_text_or_null(code_));
}

}  // namespace llamarada::server
