// A sink that gathers its bytes, and a unpacker that reads them back a few at a time.
#pragma once

#include <sys/param.h>

#include "proto/codec.h"
#include "support/suite.h"

struct gathered {
    struct td_sink sink;
    struct td_buffer bytes;
};

static inline void gather(struct td_sink *sink, const void *data, size_t bytes) {
    td_buffer_add(&((struct gathered *)sink)->bytes, data, bytes);
}

struct trickle {
    struct td_unpacker unpacker;
    const char *limit;
};

static inline td_status drip(struct td_unpacker *unpacker, td_error *problem) {
    const char *limit = ((struct trickle *)unpacker)->limit;
    unpacker->end += MIN(3, limit - unpacker->end);
    return unpacker->at < limit ? TD_OK : td_invalid(problem, "no more bytes");
}

static inline struct trickle trickle_of(const char *data, size_t bytes) {
    return (struct trickle){{data, data, drip, .error = &error}, data + bytes};
}
