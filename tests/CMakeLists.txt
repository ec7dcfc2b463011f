find_package(GTest REQUIRED)

llamarada_library(test_support DIRS tests/support LINK llamarada_cpu_kernels GTest::gmock
                  GTest::gtest)
target_compile_definitions(llamarada_test_support
                           PUBLIC LLAMARADA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Tests spend their time in the libraries, so their own code is built for compile time.
target_compile_options(llamarada_test_support PUBLIC "$<$<COMPILE_LANGUAGE:CXX>:-O0>")
set_source_files_properties(support/random.cpp PROPERTIES COMPILE_OPTIONS -O1) # fills matrices

# Defines the program <name>_test from the C++ files in the calling folder; the other arguments are
# libraries.
function(llamarada_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} llamarada_test_support GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                "${PROJECT_BINARY_DIR}/tests")
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST)
endfunction()

include(GoogleTest)
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
