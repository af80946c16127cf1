// An input is a data directory, as pieces that each end with PIECE_END. A piece's first byte picks
// a file, to which the rest is added. What loads must also be saved, and then load again.
#include <time.h>

#include "core/memory.h"
#include "proto/decode.h"
#include "server/checksum.h"
#include "server/storage/recovery.h"
#include "server/storage/snapshot.h"
#include "server/storage/storage.h"
#include "server/store/receipts.h"
#include "support/fake_fs.h"
#include "support/fuzz.h"

#define PIECE_END "<end>"

// Where a file holds packets, each piece is a block, without the zeros that pad it.
static const struct {
    const char *name;
    bool has_packets;
} files[] = {
    {"FORMAT"},
    {"MANIFEST"},
    {"SYNCED"},
    {"snapshot-00000001-0000.safetensors"},
    {"snapshot-00000001-0001.safetensors"},
    {"snapshot-00000001.state", true},
    {"log-00000000", true},
    {"log-00000001", true},
};
enum { FILE_COUNT = sizeof files / sizeof *files };

// These two stand in for xxHash. With every checksum 0, changed bytes reach the parsers.
XXH64_hash_t XXH3_64bits(const void *input, size_t len) {
    (void)input, (void)len;
    return 0;
}

XXH64_hash_t XXH3_64bits_withSeed(const void *input, size_t len, XXH64_hash_t seed) {
    (void)input, (void)len, (void)seed;
    return 0;
}

static void add_piece(struct fake_fs *fs, const char *piece, const char *end) {
    const size_t kind = (unsigned char)*piece++ % FILE_COUNT;
    struct td_file file;
    uint64_t size;
    require_ok(td_file_open(&file, &(struct td_file){&fs->calls}, files[kind].name,
                            O_WRONLY | O_CREAT, &error));
    require_ok(td_file_size(&file, &size, &error));
    require_ok(td_file_write(&file, piece, (size_t)(end - piece), size, &error));
    if (files[kind].has_packets)
        require(file.fs->truncate(file.fs, file.descriptor, size + TD_BLOCK) == 0);
    td_file_close(&file);
}

static void save_and_reload(struct td_store *store) {
    static const struct td_snapshot_id id = {1};
    struct fake_fs *fs = fake_fs_create(1);
    const struct td_file directory = {&fs->calls, .block = TD_BLOCK};
    struct td_store *copy = td_store_create();
    struct td_listing listing = {0};
    struct td_blocks buffer;
    atomic_uint_fast64_t allocated = 0;
    require_ok(td_blocks_init(&buffer, TD_SNAPSHOT_CHUNK, &error));
    require_ok(td_store_capture(store, &listing, &error));
    require_ok(td_snapshot_write(&directory, id, &listing, td_store_receipts(store), buffer,
                                 &allocated, &error));
    td_receipts_set_replaying(td_store_receipts(copy), true);
    require_ok(td_snapshot_read(&directory, id, copy, &error));
    require(td_store_stats(copy).variables == td_store_stats(store).variables);
    require(td_store_stats(copy).bytes == td_store_stats(store).bytes);
    td_listing_fini(&listing);
    td_blocks_fini(&buffer);
    td_store_destroy(copy);
    fake_fs_destroy(fs);
}

static void load(struct fake_fs *fs) {
    struct td_store *store = td_store_create();
    struct td_directory directory = {0};
    struct td_recovery recovery = {0};
    if (accepted(td_directory_open(&directory, &fs->calls, "data", false, &error)) &&
        accepted(td_recovery_load(&recovery, &directory, store, &error))) {
        limit_memory(false);
        save_and_reload(store);
    }
    td_manifest_fini(&recovery.manifest);
    td_directory_close(&directory);
    td_store_destroy(store);
}

void fuzz_one(const char *text, size_t length) {
    struct fake_fs *fs = fake_fs_create(1);
    fs->exists = true;
    for (const char *at = text, *end;
         (end = memmem(at, length - (size_t)(at - text), PIECE_END, strlen(PIECE_END)));
         at = end + strlen(PIECE_END)) {
        if (end > at)
            add_piece(fs, at, end);
    }
    td_memory_set_limit(16 << 20); // reading takes buffers of its own
    load(fs);
    fake_fs_destroy(fs);
}

static void change(struct td_store *store, const char *batch, const char *key) {
    struct td_buffer body = {0};
    struct td_request request = {0};
    struct td_results results = {0};
    td_buffer_add_text(&body, batch);
    pad(&body);
    require_ok(td_decode_batch(&(struct td_body){body.data, body.length}, &request, &error));
    request.idempotency = (struct td_idempotency){key, true, 7, .time = time(NULL)};
    require_ok(td_store_execute(store, &request, (struct td_terms){.budget = TD_UNLIMITED},
                                &results, &error));
    require_ok(td_store_await(store, results.position, true, &error));
    td_results_fini(&results);
    td_request_fini(&request);
    td_buffer_fini(&body);
}

// A file of packets ends with its first empty block.
static void add_file(struct td_buffer *seed, size_t kind, const struct fake_bytes *bytes) {
    const size_t step = files[kind].has_packets ? TD_BLOCK : bytes->size;
    for (size_t at = 0, used = 1; at < bytes->size && used > 0; at += step) {
        for (used = step; files[kind].has_packets && used > 0 && !bytes->data[at + used - 1];)
            used--;
        td_buffer_add(seed, &(char){(char)kind}, 1);
        td_buffer_add(seed, bytes->data + at, used);
        td_buffer_add_text(seed, PIECE_END);
    }
}

static struct td_buffer as_input(struct fake_fs *fs) {
    struct td_buffer seed = {0};
    pthread_mutex_lock(&fs->lock);
    for (size_t kind = 0; kind < FILE_COUNT; kind++) {
        const struct fake_bytes *bytes = fake_fs_find(fs, files[kind].name);
        if (bytes)
            add_file(&seed, kind, bytes);
    }
    pthread_mutex_unlock(&fs->lock);
    return seed;
}

void fuzz_seeds(fuzz_seed_taker *add) {
    struct fake_fs *fs = fake_fs_create(1);
    struct td_store *store = td_store_create();
    struct td_storage *storage;
    struct td_buffer seeds[3];
    const struct td_storage_options options = {"data", TD_DURABILITY_SYNC, 3600, &fs->calls};
    require_ok(td_storage_open(&options, store, &storage, &error));
    change(store,
           "{\"ops\": [{\"op\": \"MatrixDiag\", \"diagonal\": [1.5, 2], \"store_as\": \"w\"},"
           "{\"op\": \"TensorListFromTensor\", \"tensor\": \"w\", \"store_as\": \"list\"},"
           "{\"op\": \"TensorListPopBack\", \"input_handle\": \"list\"}]}",
           "first");
    seeds[0] = as_input(fs);
    require_ok(td_storage_snapshot(storage, &error));
    seeds[1] = as_input(fs);
    change(store, "{\"ops\": [{\"op\": \"AssignAdd\", \"ref\": \"w\", \"value\": \"w\"}]}", "next");
    seeds[2] = as_input(fs);
    require_ok(td_storage_close(storage, &error));
    td_store_destroy(store);
    fake_fs_destroy(fs);
    for (size_t i = 0; i < sizeof seeds / sizeof *seeds; i++) {
        add(seeds[i].data, seeds[i].length);
        td_buffer_fini(&seeds[i]);
    }
}
