#include "models/families.h"

namespace llamarada {
namespace {

constexpr Family kFamilies[] = {
    {
        .name = "Llama",
        .model_type = "llama",
        .architecture = "LlamaForCausalLM",
        .defaults = {.max_context = 2048},
        .gguf_architecture = "llama",
        .gguf_pairing = RopePairing::kNeighbours,
    },
    {
        .name = "Mistral",
        .model_type = "mistral",
        .architecture = "MistralForCausalLM",
        .defaults = {.n_kv_heads = 8, .max_context = 131072, .window = 4096},
        .gguf_architecture = "",  // converted as Llama
        .windowed = WindowedLayers::kAll,
    },
    {
        .name = "Qwen2",
        .model_type = "qwen2",
        .architecture = "Qwen2ForCausalLM",
        .defaults = {.n_kv_heads = 32, .max_context = 32768, .window = 4096},
        .gguf_architecture = "qwen2",
        .windowed = WindowedLayers::kUpper,
        .qkv_bias = true,
    },
    {
        .name = "Qwen3",
        .model_type = "qwen3",
        .architecture = "Qwen3ForCausalLM",
        .defaults = {.n_kv_heads = 32, .head_dim = 128, .max_context = 32768, .window = 4096},
        .gguf_architecture = "qwen3",
        .windowed = WindowedLayers::kUpper,
        .qk_norm = true,
    },
    {
        .name = "Gemma 3",
        .model_type = "gemma3_text",
        .architecture = "Gemma3ForCausalLM",
        .multimodal_type = "gemma3",
        .multimodal_architecture = "Gemma3ForConditionalGeneration",
        .activation_key = "hidden_activation",
        .defaults = {.n_heads = 8,
                     .n_kv_heads = 4,
                     .head_dim = 256,
                     .vocab_size = 262208,
                     .max_context = 131072,
                     .window = 4096,
                     .query_scalar = 256,
                     .rope_theta = 1e6,
                     .tied_head = true},
        .gguf_architecture = "gemma3",
        .gguf_layers_with_narrow_scalar = 62,  // the 27B
        .activation = Activation::kGeluTanh,
        .windowed = WindowedLayers::kInterleaved,
        .qk_norm = true,
        .post_norms = true,
        .scaled_embedding = true,
        .norms_omit_one = true,
    },
    {
        .name = "Phi-3",
        .model_type = "phi3",
        .architecture = "Phi3ForCausalLM",
        .defaults = {.max_context = 4096, .original_context = 4096, .norm_eps = 1e-5},
        .gguf_architecture = "phi3",
        .windowed = WindowedLayers::kAll,
        .partial_rotary = true,
        .fused = true,
    },
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace llamarada
