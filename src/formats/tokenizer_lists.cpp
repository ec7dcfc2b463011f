#include "src/formats/tokenizer_lists.h"

#include <nlohmann/json.hpp>

#include "src/base/format.h"
#include "src/formats/tokenizer_parts.h"

namespace llamarada {
namespace {

using nlohmann::json;

class Extractor final : public json::json_sax_t {
 public:
  explicit Extractor(TokenizerLists& lists) : lists_(lists) {}

  bool null() override { return copy("null"); }
  bool boolean(bool value) override { return copy(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return copy(std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) override { return copy(text); }
  bool binary(json::binary_t& /*value*/) override { return false; }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::kVocab) return copy(std::to_string(value));
    lists_.ids.push_back(value);
    return true;
  }

  bool string(std::string& value) override {
    limit_tokens(lists_.merges.size() / 2);
    if (place_ == Place::kPair) {
      lists_.merges.push_back(value);
    } else if (place_ == Place::kMerges) {
      const auto [left, right] = split_merge(value);
      lists_.merges.push_back(left);
      lists_.merges.push_back(right);
    } else {
      copy(json(value).dump());
    }
    return true;
  }

  bool key(std::string& name) override {
    if (place_ == Place::kVocab) {
      limit_tokens(lists_.ids.size());
      lists_.spellings.push_back(name);
      return true;
    }
    if (depth_ == 1) in_model_ = name == "model";
    return copy(json(name).dump() + ':');
  }

  bool start_object(size_t /*size*/) override { return open("{", R"("vocab":)", Place::kVocab); }
  bool end_object() override { return close('}'); }

  bool start_array(size_t /*size*/) override {
    if (place_ != Place::kMerges) return open("[", R"("merges":)", Place::kMerges);
    place_ = Place::kPair;
    pair_start_ = lists_.merges.size();
    return true;
  }

  bool end_array() override {
    if (place_ != Place::kPair) return close(']');
    if (lists_.merges.size() != pair_start_ + 2)
      fail_damaged_tokenizer("a merge is not two pieces");
    place_ = Place::kMerges;
    return true;
  }

  bool parse_error(size_t offset, const std::string& /*token*/,
                   const json::exception& /*error*/) override {
    fail_damaged_tokenizer(formatted("not valid JSON at byte {}", offset));
  }

 private:
  enum class Place : uint8_t { kRest, kVocab, kMerges, kPair };

  bool copy(std::string_view token) {
    if (place_ != Place::kRest) fail_damaged_tokenizer("vocab or merges holds a wrong type");
    std::string& rest = lists_.rest;
    if (!rest.empty() && rest.back() != ':' && rest.back() != '[' && rest.back() != '{')
      rest += ',';
    rest += token;
    return true;
  }

  bool open(std::string_view bracket, std::string_view list_key, Place list) {
    const bool is_list = in_model_ && depth_ == 2 && lists_.rest.ends_with(list_key);
    copy(bracket);
    ++depth_;
    if (is_list) place_ = list;
    return true;
  }

  bool close(char bracket) {
    lists_.rest += bracket;
    --depth_;
    place_ = Place::kRest;
    return true;
  }

  TokenizerLists& lists_;
  Place place_ = Place::kRest;
  size_t depth_ = 0;
  size_t pair_start_ = 0;
  bool in_model_ = false;
};

}  // namespace

TokenizerLists extract_lists(std::string_view tokenizer_json) {
  TokenizerLists lists;
  Extractor extractor(lists);
  json::sax_parse(tokenizer_json, &extractor);
  return lists;
}

}  // namespace llamarada
