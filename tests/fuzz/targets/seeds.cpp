// Small, whole inputs that between them use each feature of a format.
#include <fstream>

#include "src/base/file.h"
#include "src/base/format.h"
#include "tests/formats/model_files.h"
#include "tests/fuzz/targets/targets.h"

namespace llamarada::test {
namespace {

using Seeds = std::vector<std::string>;

constexpr Sizes kTiny = {.dim = 4,
                         .hidden_dim = 2,
                         .n_layers = 1,
                         .n_heads = 2,
                         .n_kv_heads = 1,
                         .head_dim = 4,
                         .vocab_size = 3};

std::string joined(const std::vector<std::string>& files) {
  std::string input;
  for (const std::string& file : files) input += kNextFile + file;
  return input.substr(kNextFile.size());
}

std::string safetensors(const FolderPlan& plan) {
  return std::string(MappedFile(plan.write_tensors(new_folder() / "file")).text());
}

// Fields of a protocol buffer, each shorter than 128 bytes.
std::string message_field(int number, const std::string& bytes) {
  return bytes_of(static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())) + bytes;
}

std::string number_field(int number, char value) {
  return bytes_of(static_cast<char>(number << 3), value);
}

// Pieces and their types, in SentencePiece's numbering.
const std::vector<std::string_view> kPieces = {"<unk>", "<s>", "</s>", "<0x0A>", "▁",
                                               "a",     "b",   "ab",   "▁ab",    "<m>"};
const std::vector<int32_t> kTypes = {2, 3, 3, 6, 1, 1, 1, 1, 1, 4};
constexpr const char* kText = "<s>ab ab\n <m> ba▁e\u0301 12</s>";
constexpr const char* kChat = "{{ bos_token }}{{ messages[0].content }}";

std::string tokenizer_model() {
  std::string file;
  for (size_t id = 0; id < kPieces.size(); ++id) {
    file += message_field(1, message_field(1, std::string(kPieces[id])) +
                                 bytes_of('\x15', -static_cast<float>(id)) +
                                 number_field(3, static_cast<char>(kTypes[id])));
  }
  return file + message_field(2, number_field(3, 2)) + message_field(3, number_field(4, 0));
}

std::string tokenizer_bin() {
  std::vector<std::string> pieces = {"<unk>", "\n<s>\n", "\n</s>\n"};
  for (int byte = 0; byte < 256; ++byte) pieces.push_back(formatted("<0x{:02X}>", byte));
  pieces.insert(pieces.end(), {" ", "a", "b", "ab", " ab"});
  std::string file = bytes_of(6);
  for (const std::string& piece : pieces) {
    file += bytes_of(-1.0F, static_cast<uint32_t>(piece.size())) + piece;
  }
  return file;
}

std::string tokenizer_gguf(bool is_byte_level) {
  GgufPlan plan(kTiny, "phi3");
  plan.tensors.clear();
  std::vector<std::string_view> pieces = kPieces;
  if (is_byte_level) {
    pieces[4] = "Ġ", pieces[8] = "Ġab";
    plan.set("tokenizer.ggml.pre", "qwen2");
    plan.set_texts("tokenizer.ggml.merges", {"a b", "Ġ ab"});
  }
  plan.set("tokenizer.ggml.model", is_byte_level ? "gpt2" : "llama");
  plan.set_texts("tokenizer.ggml.tokens", pieces);
  plan.set_integers("tokenizer.ggml.token_type", kTypes);
  plan.set_integers("tokenizer.ggml.scores", kTypes);
  plan.set("tokenizer.ggml.eot_token_id", 2);
  plan.set("tokenizer.ggml.add_space_prefix", 1);
  plan.set("tokenizer.chat_template", kChat);
  return plan.bytes();
}

}  // namespace

Seeds bin_seeds() {
  return {tiny_bin(), later_header(1, 4, 0) + std::string(528, '\1'),
          later_header(2, 4, 2) + std::string(408, '\1')};
}

Seeds gguf_seeds() {
  GgufPlan llama(kTiny), gemma(kTiny, "gemma3"), phi(kTiny, "phi3"), first(kTiny), second(kTiny);
  GgufPlan quantised({.dim = 32,
                      .hidden_dim = 1,
                      .n_layers = 1,
                      .n_heads = 1,
                      .n_kv_heads = 1,
                      .head_dim = 2,
                      .vocab_size = 2});
  quantised.tensors["token_embd.weight"].type = 8;
  quantised.tensors["blk.0.attn_q.weight"].type = 2;

  llama.set("general.alignment", 32);
  llama.set("general.sampling.temp", 0.5);
  llama.set("general.sampling.top_k", 2);
  llama.set("tokenizer.ggml.eos_token_id", 2);
  llama.set("llama.rope.scaling.type", "yarn");
  llama.set("llama.rope.scaling.factor", 4.0);
  llama.set("llama.rope.scaling.original_context_length", 32);
  llama.values["nested"] = bytes_of(9, 9, uint64_t{1}, 0, uint64_t{1}, 'x');

  gemma.set("gemma3.attention.sliding_window", 2);
  gemma.set_integers("gemma3.attention.sliding_window_pattern", {6});
  for (const char* name : {"attn_q_norm", "attn_k_norm", "post_attention_norm", "post_ffw_norm"}) {
    gemma.add_norms(kTiny, name, 4);
  }

  for (const char* name : {"attn_q", "attn_k", "attn_v", "ffn_gate"}) {
    phi.tensors.erase(formatted("blk.0.{}.weight", name));
  }
  phi.tensors["blk.0.attn_qkv.weight"] = {{16, 4}};
  phi.tensors["blk.0.ffn_up.weight"] = {{4, 4}};
  phi.set("phi3.rope.dimension_count", 2);

  second.tensors = {{"output.weight", {{3, 4}}}};
  for (GgufPlan* part : {&first, &second}) {
    part->set("split.count", 2);
    part->set("split.no", part == &first ? 0 : 1);
  }
  return {llama.bytes(), gemma.bytes(), phi.bytes(), quantised.bytes(),
          joined({first.bytes(), second.bytes()})};
}

Seeds folder_seeds() {
  Seeds seeds;
  const auto add = [&](int features, const std::map<std::string, std::string>& settings) {
    FolderPlan plan(kTiny, features);
    for (const auto& [key, json] : settings) plan.config[key] = json;
    seeds.push_back(joined({plan.config_json(), safetensors(plan).substr(sizeof(uint64_t)),
                            R"({"eos_token_id": [1, 2], "do_sample": true, "temperature": 0.6,
                                "top_k": 2, "top_p": 0.9, "num_beams": 2})"}));
  };
  add(kOwnHead, {{"rope_scaling", R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                    "high_freq_factor": 4, "original_max_position_embeddings": 64})"}});
  add(kOwnHead | kBias, {{"model_type", R"("qwen2")"},
                         {"use_sliding_window", "true"},
                         {"sliding_window", "2"},
                         {"layer_types", R"(["sliding_attention"])"},
                         {"rope_parameters", R"({"type": "yarn", "factor": 4, "rope_theta": 1e4,
                            "beta_fast": 32, "mscale": 1, "mscale_all_dim": 2})"}});
  add(kQkNorm | kPostNorms, {{"model_type", R"("gemma3_text")"},
                             {"query_pre_attn_scalar", "4"},
                             {"sliding_window_pattern", "2"},
                             {"rope_scaling", R"({"rope_type": "linear", "factor": 8})"}});
  add(kOwnHead | kFused,
      {{"model_type", R"("phi3")"},
       {"partial_rotary_factor", "0.5"},
       {"max_position_embeddings", "8192"},
       {"rope_scaling", R"({"type": "longrope", "short_factor": [1], "long_factor": [2]})"}});

  FolderPlan body(kTiny, 0), head;
  head.tensors = {{"lm_head.weight", {{3, 4}}}};
  head.header_padding = 1;
  seeds.push_back(joined({body.config_json(), "", "",
                          R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})",
                          safetensors(body), safetensors(head)}));
  return seeds;
}

Seeds tokenizer_seeds() {
  const std::string byte_level = R"({
    "added_tokens": [{"id": 6, "content": "<s>", "special": true},
      {"id": 7, "content": "<m>", "lstrip": true, "rstrip": true, "normalized": true}],
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": true},
      {"type": "Split", "pattern": {"Regex": "\\s+(?!\\S)| ?[^\\s1]{1,3}"}, "behavior": "Isolated"},
      {"type": "ByteLevel", "use_regex": false}]},
    "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}],
      "special_tokens": {"<s>": {"ids": [6]}}},
    "model": {"type": "BPE", "ignore_merges": true, "merges": ["a b", "Ġ ab"],
      "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "ba": 5}}})";
  const std::string characters = R"({
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
    "model": {"byte_fallback": true, "fuse_unk": true, "unk_token": "?", "merges": [["a", "b"]],
      "vocab": {"?": 0, "<0x0A>": 1, "▁": 2, "a": 3, "b": 4, "ab": 5}}})";
  const std::string config = R"({
    "chat_template": [{"name": "default", "template": "{{ messages[0].content + eos_token }}"}],
    "bos_token": "<s>", "eos_token": {"content": "<e>"},
    "added_tokens_decoder": {"11": {"content": "<e>"}}})";
  const std::string old_config = formatted(R"({{"chat_template": "{}"}})", kChat);

  Seeds seeds;
  for (const std::string& file :
       {byte_level, characters, tokenizer_bin(), tokenizer_gguf(false), tokenizer_gguf(true)}) {
    seeds.push_back(joined({file, config, "", "", kText}));
  }
  seeds.push_back(
      joined({tokenizer_model(), old_config, R"({"<e>": 10})", R"({"eos_token": "<e>"})", kText}));
  return seeds;
}

// The templates that tests/chat compares with Python's Jinja.
Seeds jinja_seeds() {
  Seeds seeds;
  const std::string variables(MappedFile(LLAMARADA_SOURCE_DIR "/tests/chat/variables.json").text());
  std::ifstream file(LLAMARADA_SOURCE_DIR "/tests/chat/valid.txt");
  for (std::string line; std::getline(file, line);) {
    if (!line.empty() && !line.starts_with('#')) seeds.push_back(joined({line, variables}));
  }
  return seeds;
}

}  // namespace llamarada::test
