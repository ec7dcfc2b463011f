// The public tokenizers, and small ones written for a test.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "src/base/error.h"
#include "src/base/file.h"
#include "src/formats/tokenizer.h"
#include "src/text/decoder.h"
#include "src/text/tokenizer.h"
#include "tests/support/data.h"

namespace llamarada::test {

using Tokens = std::vector<Token>;

inline std::string tokenizer_data(const std::string& name) {
  return std::string(MappedFile(data_file("tokenizers/" + name)).text());
}

inline std::filesystem::path write_scratch(const std::string& name, std::string_view content) {
  std::filesystem::path path = scratch_folder() / name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

// With the tokenizer_config.json that lies beside it.
inline Tokenizer public_tokenizer(const std::string& name) {
  const std::string config = name.substr(0, name.find('/')) + "/tokenizer_config.json";
  if (std::filesystem::exists(data_folder() / "tokenizers" / config)) {
    write_scratch("data/tokenizers/" + config, tokenizer_data(config));
  }
  return Tokenizer(read_vocabulary(data_file("tokenizers/" + name)));
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  const size_t at = text.find(from);
  if (at == std::string::npos) fail("the test's text has no {}", from);
  return text.replace(at, from.size(), to);
}

}  // namespace llamarada::test
