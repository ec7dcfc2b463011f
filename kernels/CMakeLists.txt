llamarada_library(cpu_kernels DIRS kernels kernels/cpu LINK llamarada_base OpenMP::OpenMP_CXX)
