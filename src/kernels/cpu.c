#include "cpu.h"

int kf_vector = 0;

int kf_use_vector(int wanted)
{
#if KF_X86
    kf_vector = wanted && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul");
#else
    (void)wanted;
#endif
    return kf_vector;
}
