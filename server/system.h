// What the machine, or the container, lets this process have.
#pragma once

#include "core/buffer.h"

size_t td_system_memory(void);
size_t td_system_cores(void);

// Raises the limit on open files as far as allowed, and returns it.
size_t td_system_open_files(void);

// Reads a small text file, without its byte order mark and with a NUL after it.
TD_MUST_CHECK td_status td_system_read_text(const char *path, struct td_buffer *text,
                                            td_error *error);
