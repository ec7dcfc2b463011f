// An OpenAI-compatible API and a chat page, over one engine.
#pragma once

#include <functional>
#include <string>

#include "src/engine/engine.h"
#include "src/server/http.h"

namespace llamarada::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;  // empty: none, which only loopback allows
  std::string model_name;
  int max_queue = 256;  // sequences that wait for a slot
  int idle_seconds = 60;

  std::function<void(Request&)> set_defaults = [](Request&) {};
  std::function<void(const std::string& line)> on_notice = [](const std::string&) {};
};

class Server {
 public:
  // Takes the port, so that a mistake shows before a model is loaded.
  explicit Server(ServerOptions options);

  // Steps the engine on the calling thread, until HttpServer::run ends.
  void run(Engine& engine);

 private:
  ServerOptions options_;
  HttpServer http_;
};

}  // namespace llamarada::server
