find_package(fmt REQUIRED)
find_library(UTF8PROC_ARCHIVE libutf8proc.a REQUIRED)
llamarada_library(base DIRS src/base LINK Threads::Threads ${UTF8PROC_ARCHIVE})
