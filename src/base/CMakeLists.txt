find_package(fmt REQUIRED)
llamarada_library(base DIRS src/base LINK Threads::Threads)
