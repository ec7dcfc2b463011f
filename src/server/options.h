#pragma once

#include <functional>
#include <string>

#include "llamarada/request.h"

namespace llamarada::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;  // empty: none, which only loopback allows
  std::string model_name;
  int max_queue = 256;  // sequences that wait for a slot
  int idle_seconds = 60;

  // Over the engine's defaults, and under a request's fields. Any thread may call these two.
  std::function<void(Request&)> set_defaults = [](Request&) {};
  std::function<void(const std::string& line)> on_notice = [](const std::string&) {};
};

}  // namespace llamarada::server
