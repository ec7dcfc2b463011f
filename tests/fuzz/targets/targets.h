// The readers of files from strangers, as libFuzzer and the seeded tests both drive them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace llamarada::test {

// An input is the contents of a target's files, with this between them. An empty one is absent.
inline const std::string kNextFile = "\n=====\n";

struct FuzzTarget {
  std::string_view name;
  void (*use)(std::string_view input);  // loads the files, and runs what was loaded
  std::vector<std::string> (*seeds)();  // inputs that it accepts

  // The message of the Error that refuses `input`, or empty. Any other exception is a fault, and a
  // broken promise, such as a message of two lines, throws std::logic_error.
  std::string refusal(std::string_view input) const;
};

std::span<const FuzzTarget> fuzz_targets();
const FuzzTarget& fuzz_target(std::string_view name);

std::vector<std::string> bin_seeds();
std::vector<std::string> gguf_seeds();
std::vector<std::string> folder_seeds();
std::vector<std::string> tokenizer_seeds();
std::vector<std::string> jinja_seeds();

}  // namespace llamarada::test
