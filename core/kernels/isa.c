#include "core/kernels/isa.h"

#include "core/kernels/kernels.h"
#include "core/text.h"

enum { AUTO = TD_ISA_COUNT };
static const char *const names[] = {"baseline", "avx2", "avx512", "auto", NULL};
static enum td_isa in_use;

#ifdef __x86_64__
#include <cpuid.h>

// The features that core/CMakeLists.txt compiles for. The builtin also asks whether the system
// saves the registers, but clang's does not know F16C.
static enum td_isa best_supported(void) {
    unsigned eax, ebx, ecx, edx;
    if (!__builtin_cpu_supports("avx2") || !__get_cpuid(1, &eax, &ebx, &ecx, &edx) ||
        !(ecx & bit_F16C))
        return TD_ISA_BASELINE;
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? TD_ISA_AVX512 : TD_ISA_AVX2;
}
#else
static enum td_isa best_supported(void) {
    return TD_ISA_BASELINE;
}
#endif

td_status td_isa_select(const char *name, td_error *error) {
    const int best = (int)best_supported(), wanted = td_word_find(names, name);
    if (wanted < 0)
        return td_word_refuse(names, name, "instruction set", error);
    if (wanted > best && wanted != AUTO)
        return td_invalid(error, "this processor lacks %s; the best it has is %s", name,
                          names[best]);
    in_use = (enum td_isa)(wanted == AUTO ? best : wanted);
    return TD_OK;
}

const char *td_isa_name(void) {
    return names[in_use];
}

enum td_isa td_isa_in_use(void) {
    return in_use;
}

typedef const struct td_kernels kernel_table[1];
extern kernel_table TD_EACH_ISA(td_kernels);

const struct td_kernels *td_kernels(void) {
    static const struct td_kernels *const tables[TD_ISA_COUNT] = {TD_EACH_ISA(td_kernels)};
    return tables[in_use];
}
