// An order on its way through the engine.
//
//   engine's thread                       sockets' thread
//   token -> text, stop strings -> mailbox -> reasoning, tool calls -> JSON -> socket
//
// The engine's thread only appends to the mailbox, so no client can slow it.
#pragma once

#include "src/server/dispatcher.h"
#include "src/server/http.h"
#include "src/server/order.h"

namespace llamarada::server {

// Queues the order's choices, or throws Error. Dropping the response cancels them.
HttpResponse complete(Order order, const ServedModel& model, Dispatcher& dispatcher, Wake wake);

}  // namespace llamarada::server
