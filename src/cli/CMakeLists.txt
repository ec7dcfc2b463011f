find_package(CLI11 REQUIRED)

# Static, so that the program can be copied to a machine without them.
set(line_editing "")
foreach(name edit tinfo bsd md)
  find_library(LLAMARADA_LIB_${name} NAMES lib${name}.a ${name} REQUIRED)
  list(APPEND line_editing "${LLAMARADA_LIB_${name}}")
endforeach()

llamarada_library(cli DIRS src/cli LINK llamarada_server CLI11::CLI11 ${line_editing})
# CLI11 is slow to optimise and runs for a millisecond. At -O0, though, the linker would give this
# file's copies of std::string's members to the whole program.
set_source_files_properties(
  flags.cpp PROPERTIES COMPILE_OPTIONS -O1 COMPILE_DEFINITIONS
                                           LLAMARADA_VERSION="${PROJECT_VERSION}")

add_executable(run "${PROJECT_SOURCE_DIR}/run.cpp")
target_link_libraries(run PRIVATE llamarada_cli)
llamarada_installed(run)
install(TARGETS run)
# Build folders share ./run, so packages take the copy in their own.
if(PROJECT_IS_TOP_LEVEL)
  add_custom_command(TARGET run POST_BUILD BYPRODUCTS "${PROJECT_SOURCE_DIR}/run"
                     COMMAND "${CMAKE_COMMAND}" -E copy $<TARGET_FILE:run> "${PROJECT_SOURCE_DIR}/run"
                     VERBATIM)
endif()
