// What test_against_jinja.py cannot compare: trust, limits, and the wording of errors.
#include <gmock/gmock.h>

#include "src/base/error.h"
#include "src/base/file.h"
#include "src/text/jinja/template.h"
#include "tests/support/data.h"

namespace llamarada::jinja {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// The output, with untrusted text between « and ».
std::string render(std::string_view source, std::string_view variables = "{}") {
  const Text text = Template("t", source).render(parse_json(variables, "variables").dict());
  std::string marked;
  for (const auto& [bytes, trust] : text.runs()) {
    marked += trust == Trust::kTrusted ? std::string(bytes) : formatted("«{}»", bytes);
  }
  return marked;
}

std::string repeated(std::string_view text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

void expect_error(const std::string& source, const std::string& cause) {
  EXPECT_THAT([&] { render(source); }, ThrowsMessage<Error>(HasSubstr(cause)))
      << source.substr(0, 200);
}

TEST(Jinja, RendersModelsTemplatesAsTransformersDoes) {
  REQUIRE_TEST_DATA();
  std::tm day{};
  day.tm_year = 2025 - 1900, day.tm_mday = 15, day.tm_hour = 12;
  const MappedFile cases(test::data_file("chat-templates/expected.jsonl"));
  int n_cases = 0;
  for (std::string_view rest = cases.text(); !rest.empty(); ++n_cases) {
    const Dict one = parse_json(rest.substr(0, rest.find('\n')), "case").dict();
    rest.remove_prefix(rest.find('\n') + 1);
    const std::string name(one.find_name("template")->bytes());
    const Template parsed(name, MappedFile(test::data_file("chat-templates/" + name)).text());
    EXPECT_EQ(parsed.render(one.find_name("context")->dict(), std::mktime(&day)).bytes(),
              one.find_name("expected")->bytes())
        << name << ", " << one.find_name("name")->bytes();
  }
  EXPECT_EQ(n_cases, 36);
}

TEST(Jinja, EveryByteKeepsItsTrust) {
  const std::pair<const char*, const char*> cases[] = {
      {"{{ '<' + m + '>' ~ 1 }}", "<« a,b »>1"},
      {"{{ ('x' + m) | trim }}", "x« a,b»"},
      {"{{ (m + 'x,y').split(',') | join(';') }}", "« a»;«b »x;y"},
      {"{{ (m + 'x').rsplit(',', 1)[1] }}", "«b »x"},
      {"{{ ('xy' + m)[1:4] }} {{ (m + 'x')[::-2] }} {{ m[1] }}", "y« a» x«ba» «a»"},
      {"{{ m.replace(',', '<s>') }} {{ 'x?'.replace('?', m) }}", "« a»<s>«b » x« a,b »"},
      {"{{ ('x' + m) | upper }}", "X« A,B »"},
      {"{{ d | tojson }}", R"({"«k»": ["«\"<»", 1]})"},
      {"{{ d }}", R"({'«k»': ['«"<»', 1]})"},
      {"{{ d.k[0] | e }}", "«&#34;&lt;»"},
      {"{{ '<{}>'.format(m) }} {{ '<%s>' % m }} {{ m.format() }}", "<« a,b »> <« a,b »> « a,b »"},
      {"{{ ('x\n' + m) | indent(1) }}", "x\n « a,b »"},
      {"{% for c in m[:2] + 'x' %}{{ c * 2 }}{% endfor %}", "«  aa»xx"},
      {"{% for key in d %}{{ key }}{% endfor %}", "«k»"},
      {"{% macro f(v) %}<{{ v }}>{% endmacro %}{{ f(m)[1:] }}", "« a,b »>"},
      {"{% set v %}<{{ m }}{% endset %}{{ v }}", "<« a,b »"},
      {"{{ strftime_now(m) }}", "« a,b »"},
  };
  for (const auto& [source, expected] : cases) {
    EXPECT_EQ(render(source, R"({"m": " a,b ", "d": {"k": ["\"<", 1]}})"), expected) << source;
  }
}

TEST(Jinja, MessagesAreNeverRunAsTemplates) {
  EXPECT_EQ(render("{{ m }}", R"({"m": "{{ 1 }}{% if"})"), "«{{ 1 }}{% if»");
}

TEST(Jinja, ErrorsNameTheLineAndWhatIsUnsupported) {
  expect_error("\r\n\n{% include 'x' %}", "t, line 3: the tag 'include' is not supported");
  expect_error("{#\n#}{{ 'a\n' +\n 1 | wordwrap }}", "line 4: the filter 'wordwrap' is not");
  expect_error("{% for x in y recursive %}", "'recursive'");
  expect_error("{{ f(*x) }}", "unpacking arguments with *");
  expect_error("{{ 1 is callable }}", "the test 'callable'");
  expect_error("{{ 'a'.zfill(3) }}", "'zfill'");
  expect_error("{{ '{:>3}'.format(1) }}", "':>3'");
  expect_error("{{ 1 | tojson(width=1) }}", "'width'");
  expect_error("{{ 'a' + eos_token }}", "the undefined 'eos_token'");
  expect_error("{{ raise_exception('No\nway') }}", R"(the template says 'No\nway')");
  expect_error("{{ raise_exception('a' + 'é' * 999) }}", "éé'...; ");
  expect_error("{{ 2 ** 63 }}", "more than 64 bits");
  expect_error("\xff\xfe{", "not UTF-8");
}

TEST(Jinja, DepthIsBounded) {
  for (const std::string& source : {
           "{{" + repeated("(", 50'000) + repeated(")", 50'000),
           "{{" + repeated("not ", 50'000),
           "{{" + repeated("-", 50'000),
           "{{ 1" + repeated("+1", 50'000),
           "{{ 1" + repeated(" is eq 1", 50'000),
           repeated("{% if 1 %}", 50'000),
           std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
           std::string("{% set n = namespace(v=[]) %}"
                       "{% for i in range(999) %}{% set n.v = [n.v.index] %}{% endfor %}"),
       }) {
    expect_error(source + " }}", "deeper than 400");
  }
  EXPECT_THAT([] { parse_json(repeated("[", 50'000), "x"); },
              ThrowsMessage<Error>(HasSubstr("deeper than 400")));
}

TEST(Jinja, WorkAndSizeAreBounded) {
  const std::string often = "{% for i in range(99999) %}";
  const std::string doubled =
      "{% set n = namespace(v=[]) %}{% for i in range(99) %}"
      "{% set n.v = [n.v, n.v] %}{% endfor %}";
  for (const std::string& source : {
           often + often + "{% endfor %}{% endfor %}",
           "{% set s = 'a' * 999999 %}" + often + "{{ 'b' in s }}{% endfor %}",
           doubled + "{{ n.v == n.v }}",
           doubled + "{{ n.v | tojson }}",
           std::string("{{ [1] * 10 ** 18 }}"),
       }) {
    expect_error(source, "steps");
  }
  expect_error("{{ 'a' * 9999 * 9999 }}", "64 MiB");
  expect_error(std::string(2 << 20, ' '), "larger than 1 MiB");
}

const std::string kLongMessage = R"({"m": ")" + std::string(1 << 20, 'a') + R"("})";

TEST(Jinja, WorkMayGrowWithTheVariablesUpToALimit) {
  const auto loops = [](int n) {
    return formatted("{{% for i in range({}) %}}{{% set x = range(9999) %}}{{% endfor %}}done", n);
  };
  expect_error(loops(500), "more than 2000000 steps");
  EXPECT_EQ(render(loops(500), kLongMessage), "done");
  EXPECT_THAT([&] { render(loops(2000), kLongMessage); },
              ThrowsMessage<Error>(HasSubstr("more than 16000000 steps")));
}

TEST(Jinja, ALongChainOfNamespacesIsFreed) {
  EXPECT_EQ(render("{% set n = namespace() %}{% for i in range(99999) %}"
                   "{% set n.v = namespace(v=n.v) %}{% endfor %}done",
                   kLongMessage),
            "done");
}

}  // namespace
}  // namespace llamarada::jinja
