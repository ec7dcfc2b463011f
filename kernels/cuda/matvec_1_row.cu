#include "kernels/cuda/matvec.cuh"

template void llamarada::cuda::launch_matvec<llamarada::Bfloat16, 1>(const Gpu&, const MatvecPlan&);
