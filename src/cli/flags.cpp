#include "src/cli/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "kernels/speculation.h"
#include "kernels/step.h"
#include "src/base/error.h"
#include "src/cli/console.h"
#include "src/cli/input.h"

namespace llamarada::cli {
namespace {

using enum Mode;

// In decimal, and all of the text: CLI11 alone would read 010 as 8, and -1 as a seed.
template <class Number>
Number parse_number(const std::string& flag, const std::string& text, Number least, Number most) {
  Number value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc::invalid_argument || stop != end) {
    fail("{} is '{}'; it must be a {}number", flag, text,
         std::is_integral_v<Number> ? "whole " : "");
  }
  if (error != std::errc() || !(value >= least && value <= most)) {
    fail("{} is {}; it must be from {} to {}", flag, text, least, most);
  }
  return value;
}

template <class Value>
using Choices = std::vector<std::pair<std::string, Value>>;

// Declares flags, a section of the help at a time.
class Parser {
 public:
  explicit Parser(const std::string& program)
      : app_("Llamarada runs llama-style models on a GPU or a CPU.", program) {
    app_.option_defaults()->take_last();
    app_.get_formatter()->column_width(34);
    app_.set_version_flag("--version", "Llamarada " LLAMARADA_VERSION);
    app_.footer(
        formatted("Examples:\n"
                  "  {0} model.bin -i \"Once upon a time\"\n"
                  "  {0} hf:HuggingFaceTB/SmolLM2-135M-Instruct -m chat\n"
                  "  {0} model.gguf -m serve --port 8080\n"
                  "  {0} model.gguf -m bench --prompt-tokens 512,4096 --json",
                  program));
  }

  // The flags that follow are listed under `title`, and mean something in `modes`; none: in all.
  void section(std::string title, std::vector<Mode> modes = {}) {
    app_.option_defaults()->group(title);
    modes_of_.emplace(std::move(title), std::move(modes));
  }

  CLI::Option* custom(const std::string& names, const std::string& type, const std::string& help,
                      const std::function<void(const std::string&)>& take) {
    const auto take_all = [take](const CLI::results_t& values) {
      std::ranges::for_each(values, take);
      return true;
    };
    return app_.add_option(names, take_all, help)->type_name(type);
  }

  template <class Text>
  CLI::Option* text(const std::string& names, const std::string& type, Text& out,
                    const std::string& help) {
    return custom(names, type, help, [&out](const std::string& value) { out = value; });
  }

  template <class Out, class Number>
  void number(const std::string& names, Out& out, Number least, Number most,
              const std::string& help) {
    custom(names, std::is_integral_v<Number> ? "N" : "X", help,
           [=, &out](const std::string& value) {
             out = parse_number(names.substr(0, names.find(',')), value, least, most);
           });
  }

  // Items with commas between them.
  template <class Item, class Parse>
  CLI::Option* list(const std::string& name, std::vector<Item>& out, const std::string& help,
                    const Parse& parse_item) {
    return custom(name, "N,...", help, [=, &out](const std::string& items) {
      out.clear();
      for (size_t start = 0, end = 0; start <= items.size(); start = end + 1) {
        end = std::min(items.find(',', start), items.size());
        out.push_back(parse_item(items.substr(start, end - start)));
      }
    });
  }

  void numbers(const std::string& name, std::vector<int>& out, int most, const std::string& help) {
    list(name, out, help,
         [=](const std::string& item) { return parse_number(name, item, 1, most); });
  }

  template <class Out, class Value>
  void choice(const std::string& names, Out& out, const Choices<Value>& choices,
              const std::string& help) {
    std::string listed;
    for (const auto& [name, value] : choices) listed += (listed.empty() ? "" : "|") + name;
    custom(names, listed, help, [=, &out](const std::string& given) {
      const auto found = std::ranges::find(choices, given, &Choices<Value>::value_type::first);
      if (found == choices.end()) {
        fail("{} is '{}'; it must be one of {}", names.substr(0, names.find(',')), given, listed);
      }
      out = found->second;
    });
  }

  template <class Out>
  CLI::Option* flag(const std::string& name, Out& out, bool value, const std::string& help) {
    return app_.add_flag_callback(name, [&out, value] { out = value; }, help);
  }

  // False once --help or --version has been answered.
  bool parse(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
      return true;
    } catch (const CLI::CallForHelp&) {
      print(app_.help());
    } catch (const CLI::CallForVersion& version) {
      print(std::string(version.what()) + "\n");
    } catch (const CLI::ParseError& error) {
      fail("{}; see --help", error.what());
    }
    return false;
  }

  void note_unused_flags(Mode mode) const {
    for (const CLI::Option* option : app_.get_options()) {
      const auto section = modes_of_.find(option->get_group());
      if (option->empty() || section == modes_of_.end() || section->second.empty()) continue;
      if (std::ranges::count(section->second, mode) == 0) {
        note("{} has no effect in this mode", option->get_name());
      }
    }
  }

 private:
  CLI::App app_;
  std::map<std::string, std::vector<Mode>> modes_of_;
};

constexpr int kMaxCount = 1 << 30;
constexpr float kMaxSetting = 1e6F;

void declare_input(Parser& parser, Flags& flags) {
  Source& source = flags.engine.source;
  parser.section("Model");
  parser.text("model", "", source.model,
              "A .bin, a GGUF, a Hugging Face folder or hf:owner/name[:file]");
  parser.choice("-m,--mode", flags.mode,
                Choices<Mode>{{"generate", kGenerate},
                              {"chat", kChat},
                              {"serve", kServe},
                              {"tokenize", kTokenize},
                              {"template", kTemplate},
                              {"perplexity", kPerplexity},
                              {"compare", kCompare},
                              {"bench", kBench}},
                "What to do (generate)");
  parser.text("-z,--tokenizer", "FILE", source.tokenizer,
              "In place of the one in or beside the model");

  parser.section("Prompt", {kGenerate, kChat, kTokenize, kTemplate, kPerplexity, kCompare});
  CLI::Option* prompt =
      parser.text("-i,--prompt", "TEXT", flags.prompt, "The prompt, or the first message");
  parser
      .custom("-f,--file", "FILE", "The same from a UTF-8 file; - is stdin",
              [&](const std::string& path) { flags.prompt = read_input(path); })
      ->excludes(prompt);
  parser.section("Raw prompt", {kGenerate, kTokenize, kCompare});
  parser.flag("--literal", flags.literal, true,
              "Names of control tokens stay text (with a tokenizer.bin)");
  parser.flag("--special", flags.literal, false, "They become those tokens (with any other)");

  parser.section("Chat", {kChat, kTemplate});
  parser.text("-y,--system", "TEXT", flags.system_prompt, "The system prompt");
  parser.section("Template", {kChat, kServe, kTemplate});
  parser.text("--chat-template", "FILE", source.chat_template,
              "A Jinja template in place of the model's");
}

void declare_generation(Parser& parser, Flags& flags) {
  SamplingDefaults& sampling = flags.sampling;
  parser.section("Sampling (the model's own advice replaces a default)",
                 {kGenerate, kChat, kServe, kCompare, kBench});
  parser.number("-t,--temperature", sampling.temperature, 0.F, kMaxSetting, "0 is greedy (1)");
  parser.number("-p,--top-p", sampling.top_p, 0.F, 1.F, "0 or 1 keeps all tokens (0.9)");
  parser.number("--top-k", sampling.top_k, 0, kMaxCount, "0 keeps all tokens (0)");
  parser.number("--min-p", sampling.min_p, 0.F, 1.F, "Least probability, over the likeliest's (0)");
  parser.number("--repetition-penalty,--repeat-penalty", sampling.repetition_penalty,
                1 / kMaxSetting, kMaxSetting, "On tokens of the prompt and the reply (1)");
  parser.number("--presence-penalty", flags.presence_penalty, -kMaxSetting, kMaxSetting,
                "On tokens of the reply (0)");
  parser.number("--frequency-penalty", flags.frequency_penalty, -kMaxSetting, kMaxSetting,
                "On each use in the reply (0)");
  parser.number("-s,--seed", flags.seed, uint64_t{0}, UINT64_MAX, "0 picks a fresh one (0)");

  parser.section("Length", {kGenerate, kChat, kServe, kCompare, kBench});
  parser.number("--max-tokens", flags.max_tokens, 1, INT32_MAX,
                "New tokens (4096; bench 256; compare 64; serve all that fit)");
  parser.section("Ending", {kGenerate, kChat});
  parser.number("-n", flags.n_positions, INT32_MIN, INT32_MAX,
                "Positions, prompt included; 0 is the whole context");
  parser
      .custom("--stop", "TEXT", "End before this text; may be repeated",
              [&](const std::string& stop) { flags.stops.push_back(stop); })
      ->take_all();
  parser.flag("--ignore-eos", flags.ignore_eos, true, "Go on past end tokens");
}

void declare_device(Parser& parser, EngineOptions& engine) {
  BackendOptions& backend = engine.backend;
  const std::vector<Mode> modes_with_weights = {kGenerate,   kChat,    kServe,
                                                kPerplexity, kCompare, kBench};
  parser.section("Device and memory", modes_with_weights);
  parser.choice(
      "--device", engine.device,
      Choices<Device>{{"auto", Device::kAuto}, {"cuda", Device::kCuda}, {"cpu", Device::kCpu}},
      "Where the model runs (auto)");
  parser.number("--context", backend.context, 0, kMaxCount,
                "Positions (the most that fit; perplexity 512)");
  parser.choice(
      "--weights", engine.conversion,
      Choices<Conversion>{
          {"bf16", Conversion::kBF16}, {"q8_0", Conversion::kQ8_0}, {"q4_k", Conversion::kQ4_K}},
      "Convert at load (keep the file's values)");
  parser.choice("--kv", backend.kv,
                Choices<KvType>{{"native", KvType::kNative}, {"q8", KvType::kQ8}},
                "How keys and values are kept (native)");
  parser.number("--threads", backend.n_threads, 0, 1024, "CPU threads (one for each core)");
  parser.flag("--no-graph", backend.graph, false,
              "Launch kernels one by one, without a CUDA Graph");
  parser.flag("--no-pdl", backend.pdl, false, "No programmatic dependent launch");
  parser.flag("--no-pack", backend.pack_bf16, false, "Keep bf16 weights in 16 bits rather than 12");

  parser.section("What a .bin cannot record", modes_with_weights);
  parser.number("--rope-theta", engine.rope_theta, 1., 1e12, "RoPE's base (10000; Llama 3 500000)");
  parser.number("--rope-llama3-factor", engine.rope_llama3_factor, 1., 1e6,
                "8 for Llama 3.1 and 3.3, 32 for Llama 3.2");
  parser.number("--norm-eps", engine.norm_eps, 0.F, 1.F, "RMSNorm's epsilon (1e-5)");
  parser.number("--model-context", engine.model_context, 1, kMaxCount,
                "Positions that the model was trained on");
}

void declare_speculation(Parser& parser, Flags& flags) {
  parser.section("Speculation (never changes the text)", {kGenerate, kChat, kServe, kBench});
  CLI::Option* off = parser.flag("--no-speculate", flags.engine.speculate, false,
                                 "One token a step, with no guesses");
  parser
      .text("--draft", "MODEL", flags.engine.source.draft,
            "A small model that guesses (lookup in the text)")
      ->excludes(off);
  parser.section("Speculation in bench", {kBench});
  const auto count_or_auto = [](const std::string& item) -> std::optional<int> {
    if (item == "auto") return std::nullopt;
    return parse_number("--guesses", item, 0, kMaxCheckedRows - 1);
  };
  parser
      .list("--guesses", flags.guesses, "For each step, or auto (0; auto with --draft)",
            count_or_auto)
      ->excludes(off);
}

void declare_server(Parser& parser, Flags& flags) {
  server::ServerOptions& server = flags.server;
  parser.section("Server", {kServe});
  parser.text("--host", "ADDRESS", server.host, "Any but loopback needs an API key (127.0.0.1)");
  parser.number("--port", server.port, 0, 65535, "0 picks a free one (8080)");
  parser.text("--api-key", "KEY", server.api_key, "That clients must send ($LLAMARADA_API_KEY)");
  parser.text("--model-name", "NAME", server.model_name, "That clients ask for (the file's)");
  parser.number("--slots", flags.n_slots, 1, kMaxDecodeRows, "Sequences at once (GPU 64; CPU 4)");
  parser.number("--cache", flags.cache_positions, 1, kMaxCount,
                "Positions in all (a context a slot, if memory allows)");
  parser.number("--max-queue", server.max_queue, 0, 1 << 16, "Sequences that may wait (256)");
  parser.number("--idle-timeout", server.idle_seconds, 1, 86400,
                "Seconds that a client may stall (60)");
}

void declare_bench(Parser& parser, Flags& flags) {
  parser.section("Bench", {kBench});
  parser.numbers("--prompt-tokens", flags.prompt_tokens, kMaxCount, "Prompt lengths (128)");
  parser.numbers("--batch", flags.batch, kMaxDecodeRows, "Sequences at once (1)");
  parser.number("--repeats", flags.repeats, 1, 1000, "Timed runs of each case (3)");
  parser.section("Output", {kBench, kCompare, kPerplexity});
  parser.flag("--json", flags.json, true, "One JSON object a line");
}

}  // namespace

Sampling Flags::sampling_over(const Sampling& defaults) const {
  Sampling chosen = overridden(defaults, sampling);
  chosen.presence_penalty = presence_penalty;
  chosen.frequency_penalty = frequency_penalty;
  if (seed != 0) chosen.seed = seed;
  return chosen;
}

std::optional<Flags> parse_flags(int argc, const char* const* argv) {
  Flags flags;
  const std::filesystem::path program = argv[0];
  Parser parser(program.is_absolute() ? program.filename() : program);
  declare_input(parser, flags);
  declare_generation(parser, flags);
  declare_device(parser, flags.engine);
  declare_speculation(parser, flags);
  declare_server(parser, flags);
  declare_bench(parser, flags);
  if (!parser.parse(argc, argv)) return std::nullopt;
  parser.note_unused_flags(flags.mode);
  if (flags.mode == kPerplexity || flags.mode == kCompare) flags.engine.source.draft.clear();

  flags.engine.source.on_notice = [](const std::string& line) { note("{}", line); };
  flags.engine.source.on_download = show_progress;
  flags.engine.backend.on_progress = [](int64_t done, int64_t total) {
    show_progress("loading", done, total);
  };
  return flags;
}

}  // namespace llamarada::cli
