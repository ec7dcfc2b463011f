// Reading tokenizer files.
#pragma once

#include <filesystem>

#include "src/text/vocabulary.h"

namespace llamarada {

class GgufFile;

// Reads a llama2.c or llama3.c tokenizer.bin, a tokenizer.json (with the tokenizer_config.json
// beside it), a SentencePiece tokenizer.model or a GGUF, told apart by content; or a folder that
// holds one of the first three.
Vocabulary read_vocabulary(const std::filesystem::path& path);

bool has_vocabulary(const GgufFile& file);
Vocabulary read_vocabulary(const GgufFile& file);

}  // namespace llamarada
