llamarada_test(library llamarada::llamarada)
