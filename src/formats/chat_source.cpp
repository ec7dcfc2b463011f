#include "src/formats/chat_source.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "src/base/error.h"
#include "src/base/file.h"
#include "src/base/plain_text.h"
#include "src/formats/gguf_file.h"
#include "src/formats/model_folder.h"
#include "src/formats/reading.h"
#include "src/formats/tokenizer_settings.h"
#include "src/text/jinja/limits.h"
#include "src/text/tokenizer.h"

namespace llamarada {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLlama2Template = R"(
{%- set ns = namespace(system='') %}
{%- for message in messages %}
  {%- set content = message.content | trim %}
  {%- if message.role == 'system' %}
    {%- set ns.system = ns.system + '<<SYS>>\n' + content + '\n<</SYS>>\n\n' %}
  {%- elif message.role == 'user' %}
    {{- bos_token ~ '[INST] ' ~ ns.system ~ content ~ ' [/INST]' }}
    {%- set ns.system = '' %}
  {%- elif message.role == 'assistant' %}
    {{- ' ' ~ content ~ ' ' ~ eos_token }}
  {%- else %}
    {{- raise_exception('Llama 2 has no role ' ~ message.role) }}
  {%- endif %}
{%- endfor %}
{%- if ns.system %}{{ raise_exception('a system message needs a user message after it') }}{% endif %}
)";

constexpr std::string_view kLlama3Template = R"(
{%- macro header(role) %}<|start_header_id|>{{ role }}<|end_header_id|>{{ '\n\n' }}{% endmacro %}
{{- bos_token }}
{%- for message in messages %}{{ header(message.role) }}{{ message.content | trim }}<|eot_id|>
{%- endfor %}
{%- if add_generation_prompt %}{{ header('assistant') }}{% endif %}
)";

// Neither format has a place for tools, and leaving them out would change the answer.
constexpr std::string_view kNoTools = "{{ raise_exception('this chat format has no tools') }}";

std::string read_template(const fs::path& path) {
  const MappedFile file(path);
  refuse_stand_in(file);
  limit_size(file, jinja::kMaxSourceBytes >> 20, "a chat template");
  std::string text = plain_text(file.text(), path.string());
  if (text.empty()) fail("{} is empty; give a Jinja chat template", path.string());
  return text;
}

void read_special_tokens(const TokenizerSettings& settings, ChatTemplateSource& source) {
  for (const auto& [role, text] : settings.roles()) source.special_tokens[role] = text;
  std::erase_if(source.special_tokens, [](const auto& token) { return token.second.empty(); });
}

void read_listed(const JsonView& templates, ChatTemplateSource& source) {
  source.origin = "the chat template in " + templates.source();
  if (templates.is_text()) {
    source.text = templates.text();
    return;
  }
  for (const JsonView& entry : templates.items()) {
    if (entry["name"].text() == "default") source.text = entry["template"].text();
    if (entry["name"].text() == "tool_use") source.text_with_tools = entry["template"].text();
  }
}

// As in transformers, template files replace all of tokenizer_config.json's templates.
void read_folder(const fs::path& folder, const JsonView& config, ChatTemplateSource& source) {
  const auto plain = file_in(folder, "chat_template.jinja");
  if (!plain) return read_listed(config["chat_template"], source);
  source.origin = plain->string();
  source.text = read_template(*plain);
  const auto with_tools = file_in(folder, "additional_chat_templates/tool_use.jinja");
  if (with_tools) source.text_with_tools = read_template(*with_tools);
}

void read_gguf(const GgufFile& file, ChatTemplateSource& source) {
  source.origin = "the chat template in " + file.path().string();
  source.text = file.text("tokenizer.chat_template").value_or("");
  source.text_with_tools = file.text("tokenizer.chat_template.tool_use").value_or("");
}

void choose_built_in(const Vocabulary& vocabulary, ChatTemplateSource& source) {
  const auto has_control = [&](std::string_view name) {
    return std::ranges::any_of(vocabulary.pieces, [&](const Piece& piece) {
      return piece.kind == PieceKind::kControl && piece.text == name;
    });
  };
  source.origin = "the built-in chat template";
  source.text_with_tools = kNoTools;
  if (has_control("<|start_header_id|>")) {
    source.text = kLlama3Template;
  } else if (has_control("<s>") && has_control("</s>")) {
    source.text = kLlama2Template;
  }
}

}  // namespace

ChatTemplate load_chat_template(const fs::path& model, const Tokenizer& tokenizer,
                                const fs::path& template_file) {
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  ChatTemplateSource source;
  for (const auto& [name, token] : {std::pair{"bos_token", vocabulary.bos},
                                    {"eos_token", vocabulary.eos},
                                    {"unk_token", vocabulary.unknown}}) {
    if (token) source.special_tokens[name] = tokenizer.piece(*token).text;
  }

  std::optional<TokenizerSettings> settings;
  if (fs::is_directory(model)) read_special_tokens(settings.emplace(model), source);

  // The model's own is not read if it is replaced, as it may be what is broken.
  if (!template_file.empty()) {
    source.origin = template_file.string();
    source.text = read_template(template_file);
  } else if (settings) {
    read_folder(model, settings->config(), source);
  } else if (is_gguf(MappedFile(model).bytes())) {
    read_gguf(GgufFile(model), source);
  } else {
    choose_built_in(vocabulary, source);
  }
  if (source.text.empty()) {
    fail("{} has no chat template; use an instruct model, or pass --chat-template FILE",
         model.string());
  }
  return ChatTemplate(std::move(source));
}

ChatTemplate load_chat_template(const fs::path& template_file) {
  return ChatTemplate({template_file.string(), read_template(template_file)});
}

}  // namespace llamarada
