// Which instruction set the kernels run on. Every one gives the same bits.
#pragma once

#include "core/error.h"

// "auto", the best that this processor has, or one of "baseline", "avx2" and "avx512". Fails if
// the processor lacks it. Call it before starting threads; until then, baseline is in use.
TD_MUST_CHECK td_status td_isa_select(const char *name, td_error *error);

const char *td_isa_name(void);

enum td_isa { TD_ISA_BASELINE, TD_ISA_AVX2, TD_ISA_AVX512, TD_ISA_COUNT };

enum td_isa td_isa_in_use(void);

// The versions of a symbol that is compiled once for each instruction set, in the enum's order.
#ifdef __x86_64__
#define TD_EACH_ISA(name) name##_baseline, name##_avx2, name##_avx512
#else
#define TD_EACH_ISA(name) name##_baseline
#endif
