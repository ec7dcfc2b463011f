# The C++ API and the C API in one shared library, with every static dependency inside it.
add_library(llamarada SHARED c_api.cpp)
add_library(llamarada::llamarada ALIAS llamarada)
target_link_libraries(llamarada PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,llamarada_engine>")
target_include_directories(llamarada INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(llamarada INTERFACE cxx_std_20)

set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_options(llamarada PRIVATE "LINKER:--version-script=${exports}")
set_target_properties(
  llamarada PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS "${exports}"
                       SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
llamarada_installed(llamarada)

install(TARGETS llamarada EXPORT Llamarada INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
