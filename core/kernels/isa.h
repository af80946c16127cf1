// Which instruction set the kernels run on. Every one gives the same bits.
#pragma once

#include "core/error.h"

// "auto", the best that this processor has, or one of "baseline", "avx2" and "avx512". Fails if
// the processor lacks it. Call it before starting threads; until then, baseline is in use.
TD_MUST_CHECK td_status td_isa_select(const char *name, td_error *error);

const char *td_isa_name(void);
