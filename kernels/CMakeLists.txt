llamarada_library(cpu_kernels DIRS kernels kernels/cpu LINK llamarada_base OpenMP::OpenMP_CXX)
# Neither flag changes a value; both let loops with comparisons and expf become vector code.
target_compile_options(llamarada_cpu_kernels PRIVATE -fno-math-errno -fno-trapping-math)
# It passes vectors only to functions of its own, so their calling convention is moot.
set_source_files_properties(cpu/quantise.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
