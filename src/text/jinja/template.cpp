#include "src/text/jinja/template.h"

#include "src/base/error.h"
#include "src/text/jinja/limits.h"
#include "src/text/unicode.h"

namespace llamarada::jinja {
namespace {

size_t bytes_in(const Dict& dict);

// Its text, and 16 for each value.
size_t bytes_in(const Value& value) {
  size_t bytes = 16;
  if (value.is_string()) bytes += value.text().size();
  if (value.is_dict()) bytes += bytes_in(value.dict());
  if (value.is_list()) {
    for (const Value& item : value.list()) bytes += bytes_in(item);
  }
  return bytes;
}

size_t bytes_in(const Dict& dict) {
  size_t bytes = 0;
  for (const auto& [key, value] : dict.entries()) bytes += bytes_in(key) + bytes_in(value);
  return bytes;
}

}  // namespace

Template::Template(std::string origin, std::string_view source) : origin_(std::move(origin)) {
  int line = 1;
  try {
    if (source.size() > kMaxSourceBytes) fail("it is larger than {} MiB", kMaxSourceBytes >> 20);
    if (valid_utf8_prefix(source) < source.size() || source.find('\0') != std::string::npos) {
      fail("it is not UTF-8 text");
    }
    program_ = parse(source, line);
  } catch (const Error& error) {
    fail("{}, line {}: {}; pass a template that works with --chat-template", origin_, line,
         error.what());
  }
}

Text Template::render(const Dict& variables, std::time_t now) const {
  int line = 1;
  try {
    const StepBudget budget(bytes_in(variables));
    return execute(program_, variables, now, line);
  } catch (const Error& error) {
    fail("{}, line {}: {}; change the messages or the template", origin_, line, error.what());
  }
}

}  // namespace llamarada::jinja
