"""What the CPU and the OpenMP runtime offer. Built for the baseline, so it runs anywhere."""

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define KL_OPENMP _OPENMP
    #else
    #define KL_OPENMP 0
    #define omp_get_max_threads() 1
    #endif

    #if defined(__GNUC__) && defined(__x86_64__)
    #define kl_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define kl_has_avx512() \
        (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
    #elif defined(_M_X64)
    #include <windows.h>
    #define kl_has_avx2() IsProcessorFeaturePresent(40) /* PF_AVX2_INSTRUCTIONS_AVAILABLE */
    #define kl_has_avx512() IsProcessorFeaturePresent(41) /* PF_AVX512F_INSTRUCTIONS_AVAILABLE */
    #else
    #define kl_has_avx2() 0
    #define kl_has_avx512() 0
    #endif
    """
    int KL_OPENMP
    int omp_get_max_threads()
    bint kl_has_avx2()
    bint kl_has_avx512()


def instruction_sets():
    """The instruction sets that this CPU runs, slowest first."""
    runs = {"baseline": True, "avx2": kl_has_avx2(), "avx512": kl_has_avx512()}
    return [name for name in runs if runs[name]]


def has_openmp():
    return KL_OPENMP != 0


def openmp_threads():
    """The limit set by OMP_NUM_THREADS or threadpoolctl for the calling thread."""
    return omp_get_max_threads()
