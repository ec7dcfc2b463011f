#pragma once

#include <string>
#include <utility>

#include "src/base/error.h"

namespace llamarada::server {

// A refusal with the parts of OpenAI's error object. A plain Error is a 400 with none.
class ApiError : public Error {
 public:
  ApiError(int status, const std::string& message, std::string param = {}, std::string code = {})
      : Error(message), status_(status), param_(std::move(param)), code_(std::move(code)) {}

  int status() const { return status_; }
  std::string json() const;

 private:
  int status_;
  std::string param_, code_;
};

}  // namespace llamarada::server
