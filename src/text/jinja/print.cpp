#include "src/text/jinja/print.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "src/base/error.h"
#include "src/base/utf8.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/operators.h"
#include "src/text/jinja/strings.h"

namespace llamarada::jinja {
namespace {

using Kind = Value::Kind;
using Escape = std::optional<std::string>;

std::string float_digits(double number) {
  std::string digits = formatted("{}", number);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

// The escapes that Python and JSON share.
Escape short_escape(int32_t code, char quote) {
  if (code == quote || code == '\\') return std::string{'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return std::nullopt;
}

void append_python_string(Text& out, const Text& text) {
  const auto holds = [&](char c) { return text.bytes().find(c) != std::string::npos; };
  const std::string_view quote = holds('\'') && !holds('"') ? "\"" : "'";
  append_rewritten(out.append(quote), text, [&](int32_t code) -> Escape {
    if (Escape escape = short_escape(code, quote[0])) return escape;
    if (is_printable(code)) return std::nullopt;
    if (code <= 0xff) return formatted("\\x{:02x}", code);
    return code <= 0xffff ? formatted("\\u{:04x}", code) : formatted("\\U{:08x}", code);
  });
  out.append(quote);
}

void append_repr(Text& out, const Value& value) {
  std::string_view separator;
  const auto next_item = [&]() -> Text& { return out.append(std::exchange(separator, ", ")); };
  if (value.is_string()) {
    append_python_string(out, value.text());
  } else if (value.is_list()) {
    const bool tuple = value.kind() == Kind::kTuple;
    out.append(tuple ? "(" : "[");
    for (const Value& item : value.list()) append_repr(next_item(), item);
    out.append(!tuple ? "]" : value.list().size() == 1 ? ",)" : ")");
  } else if (value.is_dict()) {
    out.append("{");
    for (const auto& [key, item] : value.dict().entries()) {
      append_repr(next_item(), key);
      append_repr(out.append(": "), item);
    }
    out.append("}");
  } else if (value.kind() == Kind::kBool) {
    out.append(value.is_true() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(value.is_integer() ? formatted("{}", value.integer())
                                  : float_digits(value.number()));
  } else if (const Object* object = value.object()) {
    out.append(object->printed());
  } else {
    out.append(value.is_defined() ? "None" : "Undefined");
  }
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (value.is_string()) return write_string(value.text());
    if (value.is_dict()) return write_dict(value.dict().entries());
    if (!value.is_list()) return write_scalar(value);
    write_items("[", value.list().size(), "]", [&](size_t i) { write(value.list()[i]); });
  }

 private:
  void write_scalar(const Value& value) {
    if (!value.is_defined()) value.expected("a value that JSON can hold");
    if (!value.is_given()) {
      out_.append("null");
    } else if (value.kind() == Kind::kBool) {
      out_.append(value.is_true() ? "true" : "false");
    } else if (value.kind() == Kind::kFloat && !std::isfinite(value.number())) {
      out_.append(value.number() > 0 ? "Infinity" : value.number() < 0 ? "-Infinity" : "NaN");
    } else {
      append_repr(out_, value);
    }
  }

  void write_string(const Text& text) {
    append_rewritten(out_.append("\""), text, [&](int32_t code) -> Escape {
      if (Escape escape = short_escape(code, '"')) return escape;
      if (code == '\b') return "\\b";
      if (code == '\f') return "\\f";
      if (code >= ' ' && (code <= '~' || !style_.ensure_ascii)) return std::nullopt;
      if (code <= 0xffff) return formatted("\\u{:04x}", code);
      return formatted("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    });
    out_.append("\"");
  }

  void write_dict(Dict::Entries entries) {
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](const auto& a, const auto& b) { return order(a.first, b.first) < 0; });
    }
    write_items("{", entries.size(), "}", [&](size_t i) {
      const auto& [key, item] = entries[i];
      write(key.is_string() ? key : to_json(key, style_));
      out_.append(style_.key_separator);
      write(item);
    });
  }

  void write_items(std::string_view open, size_t count, std::string_view close,
                   const std::function<void(size_t)>& write_item) {
    out_.append(open);
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator);
      start_line();
      write_item(i);
    }
    --level_;
    if (count > 0) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level_ && !style_.indent->empty(); ++i) out_.append(*style_.indent);
  }

  Text& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

void append_value(Text& out, const Value& value) {
  if (value.is_string()) {
    out.append(value.text());
  } else if (value.is_defined()) {
    append_repr(out, value);
  }
}

Text to_text(const Value& value) {
  Text text;
  append_value(text, value);
  return text;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(text, style).write(value);
  return text;
}

Text format_percent(const Text& pattern, const List& values) {
  Text out;
  size_t copied = 0, used = 0;
  for (size_t at; (at = find(pattern.bytes(), "%", copied)) != std::string::npos; copied = at + 2) {
    const std::string_view field = pattern.bytes().substr(at, 2);
    out.append(pattern, copied, field == "%%" ? at + 1 : at);
    if (field == "%%") continue;
    if (field != "%s" && field != "%d") fail("the format {} is not supported", in_quotes(field));
    if (used == values.size()) fail("a format has more fields than values");
    const Value& value = values[used++];
    append_value(out, field == "%d" ? value.integer() : value);
  }
  if (used < values.size()) fail("a format has more values than fields");
  out.append(pattern, copied, pattern.size());
  return out;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  const std::string_view bytes = pattern.bytes();
  Text out;
  size_t copied = 0, next = 0;
  for (size_t at; (at = bytes.find_first_of("{}", copied)) != std::string::npos;) {
    const bool doubled = at + 1 < bytes.size() && bytes[at + 1] == bytes[at];
    out.append(pattern, copied, doubled ? at + 1 : at);
    const size_t close = doubled ? at + 1 : bytes.find('}', at);
    if (close == at || close == std::string::npos) fail("a format has an unpaired brace");
    copied = close + 1;
    if (doubled) continue;

    const std::string_view field = bytes.substr(at + 1, close - at - 1);
    spend_bytes(field.size());
    size_t index = field.empty() ? next++ : SIZE_MAX;
    const bool numbered = std::from_chars(field.begin(), field.end(), index).ptr == field.end();
    const Value* value = arguments.find(field);
    if (numbered && index < arguments.positional.size()) value = &arguments.positional[index];
    if (!value) fail("the format field {} is not supported, or has no value", in_quotes(field));
    append_value(out, *value);
  }
  out.append(pattern, copied, pattern.size());
  return out;
}

std::string in_quotes(std::string_view bytes) {
  constexpr size_t kMaxBytes = 500;
  const size_t size = valid_utf8_prefix(bytes.substr(0, kMaxBytes));
  Text text;
  append_python_string(text, Text(bytes.substr(0, size)));
  return std::string(text.bytes()) + (bytes.size() > size ? "..." : "");
}

}  // namespace llamarada::jinja
