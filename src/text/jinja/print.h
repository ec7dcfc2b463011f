// Values as text, spelled as Python spells them.
#pragma once

#include <optional>

#include "src/text/jinja/builtins.h"

namespace llamarada::jinja {

// str(value), but nothing for an undefined value.
void append_value(Text& out, const Value& value);
Text to_text(const Value& value);

// For errors: in quotes, on one line, and not too long.
std::string in_quotes(std::string_view bytes);

// The options of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};
Text to_json(const Value& value, const JsonStyle& style);

Text format_percent(const Text& pattern, const List& values);         // %s, %d and %%
Text format_braces(const Text& pattern, const Arguments& arguments);  // {}, {0} and {name}

}  // namespace llamarada::jinja
