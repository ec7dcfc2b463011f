#include "src/text/jinja/template.h"

#include "src/base/error.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/strings.h"

namespace llamarada::jinja {

Template::Template(std::string origin, std::string_view source) : origin_(std::move(origin)) {
  int line = 1;
  try {
    if (source.size() > kMaxSourceBytes) fail("it is larger than {} MiB", kMaxSourceBytes >> 20);
    for (size_t i = 0; i < source.size(); i += character_at(source, i).size) {
      if (character_at(source, i).code <= 0) fail("it is not UTF-8 text");
      line += source[i] == '\n';
    }
    line = 1;
    program_ = parse(source, line);
  } catch (const Error& error) {
    fail("{}, line {}: {}; pass a template that works with --chat-template", origin_, line,
         error.what());
  }
}

Text Template::render(const Dict& variables, std::time_t now) const {
  int line = 1;
  try {
    const StepBudget budget;
    return execute(program_, variables, now, line);
  } catch (const Error& error) {
    fail("{}, line {}: {}; change the messages or the template", origin_, line, error.what());
  }
}

}  // namespace llamarada::jinja
