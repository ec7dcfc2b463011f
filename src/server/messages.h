// The conversation and the tools of a chat request. Each function throws ApiError.
#pragma once

#include <string>
#include <vector>

#include "src/server/json.h"
#include "src/server/reply_parser.h"
#include "src/text/chat_template.h"

namespace llamarada::server {

std::vector<ChatMessage> read_messages(const Field& messages, CallFormat format);
std::vector<std::string> read_tool_names(const Field& tools);

// Refuses `field` if the model's template would drop it, or its calls could not be read.
void require_tool_use(const Field& field, CallFormat format);

}  // namespace llamarada::server
