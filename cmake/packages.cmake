# The headers and the CMake package that `cmake --install` adds to the binaries, and CPack's .deb
# and tarball of it all.
include(CMakePackageConfigHelpers)

install(DIRECTORY include/llamarada TYPE INCLUDE)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/Llamarada")
install(EXPORT Llamarada NAMESPACE llamarada:: FILE LlamaradaConfig.cmake
        DESTINATION "${package_dir}")
write_basic_package_version_file(LlamaradaConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/LlamaradaConfigVersion.cmake" DESTINATION "${package_dir}")

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME llamarada)
set(CPACK_PACKAGE_VENDOR Llamarada)
set(CPACK_PACKAGE_CONTACT Llamarada)
set(CPACK_PACKAGE_DESCRIPTION "The llamarada command, and a library with C++ and C headers.")
set(CPACK_SYSTEM_NAME "linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, libcurl4") # opened by the first download
if(LLAMARADA_CUDA)
  # dpkg-shlibdeps cannot name it if the toolkit came from anywhere but a .deb.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS
      "libcublas-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR}")
endif()
include(CPack)
