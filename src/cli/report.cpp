#include "src/cli/report.h"

#include <cmath>

#include "src/cli/console.h"

namespace llamarada::cli {

// Texts are the program's own and the driver's, none of which JSON needs escaped.
Report& Report::text(std::string name, std::string_view value) {
  fields_.push_back({std::move(name), std::string(value), true});
  return *this;
}

Report& Report::number(std::string name, double value) {
  const std::string digits = formatted("{:.{}g}", value, value == std::floor(value) ? 16 : 6);
  fields_.push_back({std::move(name), std::isfinite(value) ? digits : "null"});
  return *this;
}

Report& Report::flag(std::string name, bool value) {
  fields_.push_back({std::move(name), value ? "true" : "false"});
  return *this;
}

void Report::print(bool json) const {
  std::string out;
  for (const auto& [name, value, is_text] : fields_) {
    const std::string_view quote = is_text ? "\"" : "";
    out += json ? formatted("{}\"{}\": {}{}{}", out.empty() ? "{" : ", ", name, quote, value, quote)
                : formatted("{:<28}{}\n", name, value);
  }
  cli::print(json ? out + "}\n" : out);
}

}  // namespace llamarada::cli
