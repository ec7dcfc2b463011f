#include "tests/fuzz/targets/targets.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "models/backend.h"
#include "src/base/error.h"
#include "src/base/utf8.h"
#include "src/formats/chat_source.h"
#include "src/formats/tokenizer.h"
#include "src/text/decoder.h"
#include "src/text/jinja/template.h"
#include "tests/formats/model_files.h"

namespace llamarada::test {
namespace {
namespace fs = std::filesystem;

void require(bool holds, std::string_view promise) {
  if (!holds) throw std::logic_error(formatted("broken promise: {:?}", promise));
}

std::string_view take_file(std::string_view& input) {
  const std::string_view file = input.substr(0, input.find(kNextFile));
  input.remove_prefix(std::min(input.size(), file.size() + kNextFile.size()));
  return file;
}

// Takes a file for each name, and returns the path of the first. A safetensors file may leave out
// the length of its header, which would otherwise have to change along with the JSON.
fs::path write_files(std::string_view& input, const std::vector<std::string_view>& names) {
  static const fs::path folder = new_folder();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) fs::remove(entry);
  for (const std::string_view name : names) {
    const std::string_view file = take_file(input);
    if (name.ends_with(".safetensors") && file.starts_with('{')) {
      write_file(folder / name, bytes_of(std::min(file.find('\0'), file.size())).append(file));
    } else if (!file.empty()) {
      write_file(folder / name, file);
    }
  }
  return folder / names.front();
}

// The kernels trust the shapes that a reader has let through.
void run_model(const fs::path& path) {
  const Checkpoint checkpoint = load_checkpoint(path);
  const Config& config = checkpoint.model.config;
  for (const Token end : checkpoint.end_tokens) {
    require(end >= 0 && end < config.vocab_size, "an end token is in the vocabulary");
  }
  const auto backend = make_cpu_backend(
      checkpoint.model, {.context = std::min(config.max_context, 3), .n_threads = 1});
  const std::vector<Token> tokens(backend->info().context, config.vocab_size - 1);
  std::vector<float> logits(config.vocab_size);
  backend->map_pages(0, 0, std::vector{0});
  backend->prefill({.tokens = tokens, .long_rope = config.long_rope_after > 0}, logits);
}

void run_tokenizer(const fs::path& path, const fs::path& model, std::string_view text) {
  const Tokenizer tokenizer(read_vocabulary(path));
  for (const Token end : tokenizer.vocabulary().end_tokens) tokenizer.piece(end);
  const std::vector<Token> tokens = tokenizer.with_bos(tokenizer.encode_trusted(text));
  for (const Token token : tokens) {
    require(token >= 0 && token < tokenizer.size(), "an encoded token is in the vocabulary");
  }
  const std::string decoded = decode(tokenizer, tokens);
  require(valid_utf8_prefix(decoded) == decoded.size(), "decoded text is UTF-8");
  load_chat_template(model, tokenizer).encode(tokenizer, {{"user", std::string(text)}});
}

void use_bin(std::string_view input) { run_model(write_files(input, {"model.bin"})); }

void use_gguf(std::string_view input) {
  run_model(write_files(input, {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"}));
}

void use_folder(std::string_view input) {
  run_model(write_files(input, {"config.json", "model.safetensors", "generation_config.json",
                                "model.safetensors.index.json", "1.safetensors", "2.safetensors"})
                .parent_path());
}

// The first file is a tokenizer of any format. What follows the files is a text to encode.
void use_tokenizer(std::string_view input) {
  const bool is_gguf = input.starts_with("GGUF");
  const fs::path path = write_files(input, {"tokenizer", "tokenizer_config.json",
                                            "added_tokens.json", "special_tokens_map.json"});
  run_tokenizer(path, is_gguf ? path : path.parent_path(), input);
}

// A template, then its variables in JSON.
void use_jinja(std::string_view input) {
  const jinja::Template parsed("the template", take_file(input));
  const jinja::Text text = parsed.render(jinja::parse_json(input, "the variables").dict(), 0);
  require(valid_utf8_prefix(text.bytes()) == text.size(), "a rendering is UTF-8");
  size_t marked = 0;
  for (const jinja::Text::Run& run : text.runs()) marked += run.bytes.size();
  require(marked == text.size(), "each byte is trusted or not");
}

constexpr FuzzTarget kTargets[] = {{"bin", use_bin, bin_seeds},
                                   {"gguf", use_gguf, gguf_seeds},
                                   {"folder", use_folder, folder_seeds},
                                   {"tokenizer", use_tokenizer, tokenizer_seeds},
                                   {"jinja", use_jinja, jinja_seeds}};

}  // namespace

std::string FuzzTarget::refusal(std::string_view input) const {
  try {
    use(input);
  } catch (const Error& error) {
    // A file's own bytes must not reach the terminal, nor flood it.
    const std::string_view message = error.what();
    require(std::ranges::none_of(message, [](unsigned char c) { return std::iscntrl(c); }) &&
                valid_utf8_prefix(message) == message.size() && message.size() < 2500,
            "a message is one short line of plain text: " + std::string(message.substr(0, 300)));
    return std::string(message);
  }
  return {};
}

std::span<const FuzzTarget> fuzz_targets() { return kTargets; }

const FuzzTarget& fuzz_target(std::string_view name) {
  const auto found = std::ranges::find(kTargets, name, &FuzzTarget::name);
  if (found == std::end(kTargets)) fail("there is no target {:?}; see tools/fuzz.sh", name);
  return *found;
}

}  // namespace llamarada::test
