// xxHash. On x86-64 its dispatching entry points give the same sums several times as fast.
#pragma once

#ifdef __x86_64__
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif
