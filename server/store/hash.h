// uthash, on the one allocator. When an add finds no memory it leaves the entry's `hh.tbl` NULL.
#pragma once

#include <xxhash.h>

#include "core/memory.h"

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, length, hash) ((hash) = (unsigned)XXH3_64bits(key, length))
#define uthash_malloc(bytes) td_alloc(bytes)
#define uthash_free(block, bytes) td_free(block)

#include <uthash.h>
