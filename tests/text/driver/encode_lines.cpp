// encode_lines TOKENIZER plain|trusted
// Encodes many texts in one process, for comparison with other tokenizers. Each text on stdin is
// its size, a newline and its bytes; each gives a line of ids. CPU times go to stderr.
#include <ctime>
#include <iostream>
#include <string>

#include "src/formats/tokenizer.h"
#include "src/text/tokenizer.h"

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const bool trusted = argv[2] == std::string("trusted");
  const std::clock_t start = std::clock();
  const llamarada::Tokenizer tokenizer(llamarada::read_vocabulary(argv[1]));
  const std::clock_t loading = std::clock() - start;

  std::clock_t encoding = 0;
  for (size_t size = 0; std::cin >> size;) {
    std::string text(size, '\0');
    std::cin.ignore().read(text.data(), std::ssize(text));
    encoding -= std::clock();
    const auto tokens = trusted ? tokenizer.encode_trusted(text) : tokenizer.encode(text);
    encoding += std::clock();
    for (const llamarada::Token token : tokens) std::cout << token << ' ';
    std::cout << '\n';
  }
  std::cerr << "load_ms " << 1e3 * static_cast<double>(loading) / CLOCKS_PER_SEC << " encode_ms "
            << 1e3 * static_cast<double>(encoding) / CLOCKS_PER_SEC << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
