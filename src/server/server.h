// An OpenAI-compatible API and a chat page, over one engine.
#pragma once

#include "llamarada/engine.h"
#include "src/server/http.h"
#include "src/server/options.h"

namespace llamarada::server {

class Server {
 public:
  // Takes the port, so that a mistake shows before a model is loaded.
  explicit Server(ServerOptions options);

  // Steps the engine on the calling thread, until HttpServer::run ends. If the device is lost, the
  // requests under way get their errors, and then this throws.
  void run(Engine& engine);

 private:
  ServerOptions options_;
  HttpServer http_;
};

}  // namespace llamarada::server
