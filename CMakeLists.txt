cmake_minimum_required(VERSION 3.25)
project(Llamarada VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Inference engine for llama-style models on a GPU or a CPU")

option(LLAMARADA_CUDA "Build the GPU back end if the CUDA Toolkit is found" ON)
option(LLAMARADA_PROGRAM "Build the command line and the server" ${PROJECT_IS_TOP_LEVEL})
option(LLAMARADA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# A parent project that names no build type keeps its own flags, and still gets a fast library.
add_compile_options("$<$<CONFIG:>:-O3;-DNDEBUG>")
include(GNUInstallDirs)

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
# Linked statically, GCC's OpenMP reads its settings after run.cpp has given them defaults. A
# shared library has to share OpenMP with its host.
find_library(LLAMARADA_LIB_gomp libgomp.a HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
if(PROJECT_IS_TOP_LEVEL AND LLAMARADA_LIB_gomp AND "gomp" IN_LIST OpenMP_CXX_LIB_NAMES)
  set(is_shared "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>")
  set_property(TARGET OpenMP::OpenMP_CXX PROPERTY INTERFACE_LINK_LIBRARIES
               "$<IF:${is_shared},gomp,${LLAMARADA_LIB_gomp}>" Threads::Threads ${CMAKE_DL_LIBS})
endif()

if(LLAMARADA_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
      # Hopper, and what every other GPU from sm_80 can run or compile at its first start.
      set(CMAKE_CUDA_ARCHITECTURES 80 90a-real CACHE STRING "GPUs to build for")
    endif()
    enable_language(CUDA)
    # Debian 12's CMake does not know nvcc's flag for C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    find_package(CUDAToolkit 12.5 REQUIRED)
  else()
    message(STATUS "No CUDA Toolkit was found, so this build runs on the CPU only")
    set(LLAMARADA_CUDA OFF)
  endif()
endif()

# Defines llamarada_<name> from the C++ and CUDA files directly in DIRS.
function(llamarada_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DIRS;LINK")
  set(sources "")
  foreach(dir IN LISTS arg_DIRS)
    file(GLOB found CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${dir}/*.cpp"
         "${PROJECT_SOURCE_DIR}/${dir}/*.cu")
    list(APPEND sources ${found})
  endforeach()
  add_library(llamarada_${name} STATIC ${sources})
  target_include_directories(llamarada_${name} PUBLIC "${PROJECT_SOURCE_DIR}"
                                                      "${PROJECT_SOURCE_DIR}/include")
  # The same objects go into the program and into the shared library, and may still be inlined.
  set_target_properties(llamarada_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(llamarada_${name} PRIVATE
                         "$<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>")
  target_compile_options(llamarada_${name} PUBLIC
                         "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
  target_link_libraries(llamarada_${name} PUBLIC ${arg_LINK})
endfunction()

# For what gets installed: it looks for cuBLAS where the build found it, and nowhere in the build.
function(llamarada_installed target)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME llamarada BUILD_WITH_INSTALL_RPATH ON
                                             INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# Each layer links only to those before it.
foreach(layer src/base kernels models src/text src/formats src/hub src/engine src/library)
  add_subdirectory(${layer})
endforeach()
if(LLAMARADA_PROGRAM)
  add_subdirectory(src/server)
  add_subdirectory(src/cli)
endif()
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/packages.cmake)
endif()

if(LLAMARADA_TESTS)
  if(NOT LLAMARADA_PROGRAM)
    message(FATAL_ERROR "The tests need the program; add -DLLAMARADA_TESTS=OFF")
  endif()
  enable_testing()
  add_subdirectory(tests)
endif()
