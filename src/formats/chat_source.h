// Finding a model's chat template.
#pragma once

#include <filesystem>

#include "src/text/chat_template.h"

namespace llamarada {

// `model` is a Hugging Face folder, a GGUF file or a .bin file. The template comes from
// `template_file` unless that is empty, and otherwise from the model; a .bin holds none, so it gets
// the Llama 2 or Llama 3 one that fits `tokenizer`. Throws Error if there is none.
ChatTemplate load_chat_template(const std::filesystem::path& model, const Tokenizer& tokenizer,
                                const std::filesystem::path& template_file = {});

// A template on its own, for ChatTemplate::render.
ChatTemplate load_chat_template(const std::filesystem::path& template_file);

}  // namespace llamarada
