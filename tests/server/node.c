#include "node.h"

#include <errno.h>
#include <stdio.h>
#include <time.h>
#include <xxhash.h>

#include "proto/checkpoint.h"
#include "proto/decode.h"

void silence_log(void) {
    stderr = fopen("/dev/null", "w"); // sanitizers write to the descriptor, which stays
}

td_status node_start(struct node *node, struct fake_fs *fs, enum td_durability durability,
                     td_error *problem) {
    const struct td_storage_options options = {"data", durability, 3600, &fs->calls};
    *node = (struct node){td_store_create()};
    if (!node->store)
        return td_out_of_memory(problem, 1);
    const td_status status = td_storage_open(&options, node->store, &node->storage, problem);
    if (status != TD_OK) {
        td_store_destroy(node->store);
        *node = (struct node){0};
    }
    return status;
}

td_status node_stop(struct node *node, td_error *problem) {
    const td_status status = td_storage_close(node->storage, problem);
    td_store_destroy(node->store);
    *node = (struct node){0};
    return status;
}

static int refuse(struct fake_fs *fs, const char *call, void *context) {
    (void)fs, (void)call, (void)context;
    return EIO;
}

void node_kill(struct node *node, struct fake_fs *fs) {
    pthread_mutex_lock(&fs->lock);
    int (*const intercept)(struct fake_fs *, const char *, void *) = fs->intercept;
    const bool keeps_unsynced = fs->keeps_unsynced;
    fs->keeps_unsynced = true;
    fs->intercept = refuse;
    pthread_mutex_unlock(&fs->lock);
    node_stop(node, &(td_error){0});
    fs->intercept = intercept;
    fs->keeps_unsynced = keeps_unsynced;
}

uint64_t digest_of(struct td_store *store) {
    struct td_listing listing = {0};
    struct td_stream stream = {0};
    td_error problem;
    uint64_t digest = 0;
    ck_assert(td_store_export(store, "", &listing, &problem) == TD_OK);
    ck_assert(td_checkpoint_write(listing.variables, listing.count, &stream, &problem) == TD_OK);
    for (size_t i = 0; i < listing.count; i++)
        digest = XXH3_64bits_withSeed(&listing.variables[i].version, sizeof(uint64_t), digest);
    for (size_t left = td_stream_size(&stream); left > 0;) {
        char chunk[64 << 10];
        const size_t bytes = left < sizeof chunk ? left : sizeof chunk;
        if (td_stream_read(&stream, chunk, bytes, &problem) != TD_OK)
            ck_abort_msg("%s", problem.message);
        digest = XXH3_64bits_withSeed(chunk, bytes, digest);
        left -= bytes;
    }
    td_stream_fini(&stream);
    td_listing_fini(&listing);
    return digest;
}

static struct td_body body_of(const char *format, const char *text, struct td_arena *arena) {
    const size_t room = strlen(format) + strlen(text);
    char *json = td_arena_alloc(arena, room + TD_TEXT_PADDING, 1);
    ck_assert_ptr_nonnull(json);
    snprintf(json, room, format, text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return (struct td_body){json, strlen(json)};
}

static td_status add_noise(struct td_call *call, size_t bytes, td_error *problem) {
    const struct td_shape shape = {1, {(int64_t)(bytes / sizeof(uint64_t))}};
    struct td_tensor **tensor = &call->operands[0].value.tensor;
    TD_TRY(td_tensor_create(TD_UINT64, &shape, tensor, problem));
    for (int64_t i = 0; i < shape.dims[0]; i++)
        ((uint64_t *)(*tensor)->data)[i] = (bytes + (uint64_t)i) * 0x9e3779b97f4a7c15;
    return TD_OK;
}

static td_status add_calls(struct td_request *request, struct change change, td_error *problem) {
    if (change.ops) {
        const struct td_body body = body_of("{'ops': [%s]}", change.ops, &request->arena);
        return td_decode_batch(&body, request, problem);
    }
    if (change.body) {
        const struct td_body body = body_of("%s", change.body, &request->arena);
        TD_TRY(td_decode_variable(&body, request, problem));
    } else {
        TD_TRY(td_request_add_calls(request, 1, problem));
        TD_TRY(td_call_init(request->calls, change.bytes ? &td_op_put : &td_op_delete,
                            &request->arena, problem));
    }
    if (request->calls->op == &td_op_delete) {
        request->calls->operands[0].name = change.name;
        return TD_OK;
    }
    request->calls->store_as = change.name;
    request->calls->if_exists = TD_IF_EXISTS_REPLACE;
    return change.bytes ? add_noise(request->calls, change.bytes, problem) : TD_OK;
}

void build_request(struct td_request *request, struct change change, uint64_t sequence) {
    td_error problem;
    if (add_calls(request, change, &problem) != TD_OK)
        ck_abort_msg("%s", problem.message);
    if (sequence > 0)
        request->idempotency = (struct td_idempotency){"key", true, sequence, .time = time(NULL)};
}

struct outcome submit(struct td_store *store, struct td_request *request, td_error *problem) {
    struct td_results results = {0};
    const td_status status = td_store_execute(
        store, request, (struct td_terms){.budget = TD_UNLIMITED}, &results, problem);
    const struct outcome outcome = {status, results.position, results.replayed};
    td_results_fini(&results);
    td_request_fini(request);
    return outcome;
}

struct outcome submit_change(struct td_store *store, struct change change, uint64_t sequence,
                             td_error *problem) {
    struct td_request request = {0};
    build_request(&request, change, sequence);
    return submit(store, &request, problem);
}

td_status make_change(struct td_store *store, struct change change, uint64_t sequence,
                      td_error *problem) {
    const struct outcome outcome = submit_change(store, change, sequence, problem);
    TD_TRY(outcome.status);
    return td_store_await(store, outcome.position, true, problem);
}
