llamarada_library(cpu_kernels DIRS kernels kernels/cpu LINK llamarada_base OpenMP::OpenMP_CXX)
# Neither flag changes a value; both let loops with comparisons and expf become vector code.
target_compile_options(llamarada_cpu_kernels PRIVATE -fno-math-errno -fno-trapping-math)
# It passes vectors only to functions of its own, so their calling convention is moot.
set_source_files_properties(cpu/quantise.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)

if(LLAMARADA_CUDA)
  llamarada_library(cuda_kernels DIRS kernels/cuda LINK llamarada_base CUDA::cudart_static
                    CUDA::cublas)
  # A kernel that spills or uses local memory fails the build.
  target_compile_options(
    llamarada_cuda_kernels
    PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xptxas=-warn-lmem-usage,-warn-spills,-Werror>")
endif()
