#include "kernels/cuda/matvec.cuh"

template void llamarada::cuda::launch_matvec<llamarada::Bfloat16, 4>(const Gpu&, const MatvecPlan&);
