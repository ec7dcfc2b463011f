# libcurl is opened at run time, by the first request.
find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)
find_library(NETTLE_LIBRARY NAMES libnettle.a nettle REQUIRED)
llamarada_library(hub DIRS src/hub LINK llamarada_formats ${NETTLE_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(llamarada_hub SYSTEM PRIVATE ${CURL_INCLUDE_DIR})
# The network sets the pace here, so the code is built for size and compile time.
target_compile_options(llamarada_hub PRIVATE -O1)
