find_package(Boost 1.81 CONFIG REQUIRED) # headers only
find_package(nlohmann_json REQUIRED)
llamarada_library(server DIRS src/server LINK llamarada_engine)
target_link_libraries(llamarada_server PRIVATE Boost::headers nlohmann_json::nlohmann_json)
# A token costs a few microseconds here, off the engine's thread, so the code is built for compile
# time.
target_compile_options(llamarada_server PRIVATE -O1)

foreach(kind html css js)
  file(READ page/chat.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/chat.${kind})
endforeach()
configure_file(page.cpp.in page.cpp @ONLY)
target_sources(llamarada_server PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/page.cpp")
