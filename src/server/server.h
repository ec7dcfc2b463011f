// An OpenAI-compatible API and a chat page, over one engine.
#pragma once

#include "src/engine/engine.h"
#include "src/server/http.h"
#include "src/server/options.h"

namespace llamarada::server {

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
