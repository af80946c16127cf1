#include "server/store/digest.h"

#include <string.h>
#include <xxhash.h>

#include "server/store/internal.h"

// Of a list only the dtype counts, as in the Python client's comparison of listings.
static uint64_t hash_table(const char *name, const struct td_summary *summary) {
    const int rank = summary->is_list ? 0 : summary->shape.rank;
    const bool is_shard = summary->shard.count > 0;
    enum { FIRST_DIM = 3 };
    int64_t words[FIRST_DIM + TD_MAX_RANK] = {summary->dtype, summary->is_list, is_shard};
    memcpy(words + FIRST_DIM, summary->shape.dims, (size_t)rank * sizeof *words);
    if (is_shard)
        words[FIRST_DIM] = summary->shard.rows;
    return XXH3_64bits_withSeed(words, (size_t)(FIRST_DIM + rank) * sizeof *words,
                                XXH3_64bits(name, strlen(name)));
}

static uint64_t hash_position(struct td_shard shard) {
    const int64_t words[] = {shard.index, shard.count};
    return XXH3_64bits(words, sizeof words);
}

// `sign` is 1 to add the variable, or -1 to take it out. The sums wrap around.
static void add(struct td_digest *digest, const char *name, const struct td_summary *summary,
                uint64_t sign) {
    if (summary->dtype == TD_NO_DTYPE)
        return;
    digest->tables += sign * hash_table(name, summary);
    if (summary->shard.count == 0)
        return;
    digest->shards += sign;
    digest->indices += sign * (uint64_t)summary->shard.index;
    digest->counts += sign * (uint64_t)summary->shard.count;
    digest->positions += sign * hash_position(summary->shard);
}

void td_digest_update(struct td_digest *digest, const char *name, const struct td_summary *before,
                      const struct td_summary *after) {
    if (before->dtype == after->dtype && before->is_list == after->is_list &&
        td_shape_equal(&before->shape, &after->shape) &&
        memcmp(&before->shard, &after->shard, sizeof before->shard) == 0)
        return;
    add(digest, name, before, (uint64_t)-1);
    add(digest, name, after, 1);
}

// If all the shards have one position, it is their mean. The hashes tell whether they do.
struct td_shard td_digest_position(const struct td_digest *digest) {
    const uint64_t shards = digest->shards;
    if (shards == 0)
        return (struct td_shard){0};
    const struct td_shard mean = {.index = (int64_t)(digest->indices / shards),
                                  .count = (int64_t)(digest->counts / shards)};
    return digest->positions == shards * hash_position(mean) ? mean : (struct td_shard){0};
}

const struct td_digest *td_store_digest(const struct td_store *store) {
    return &store->table.digest;
}
