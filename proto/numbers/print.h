// Elements to JSON text.
#pragma once

#include "core/dtype.h"

// Printing copies fixed blocks, so it may spoil this many bytes after the end of its text.
enum { TD_PRINT_SLACK = 64 };

// The most bytes that one element takes, without its comma.
size_t td_print_bound(td_dtype dtype);

// Writes each element with a comma after it, and gives the end of the text.
char *td_print_elements(char *out, td_dtype dtype, const void *elements, size_t count);
