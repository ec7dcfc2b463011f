find_package(nlohmann_json REQUIRED)
find_library(PCRE2_ARCHIVE libpcre2-8.a REQUIRED)
llamarada_library(text DIRS src/text src/text/jinja LINK llamarada_base ${PCRE2_ARCHIVE})
