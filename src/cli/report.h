#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace llamarada::cli {

// Named figures for stdout: a JSON object on one line, or a line each under the same names.
class Report {
 public:
  Report& text(std::string name, std::string_view value);
  Report& number(std::string name, double value);  // whole ones in full, others to 6 digits
  Report& flag(std::string name, bool value);

  void print(bool json) const;

 private:
  struct Field {
    std::string name, value;
    bool is_text = false;
  };

  std::vector<Field> fields_;
};

}  // namespace llamarada::cli
