#include "server/storage/wal.h"

#include <uv.h>

#include "core/memory.h"
#include "proto/record.h"
#include "server/log.h"
#include "server/storage/packet.h"
#include "server/storage/watermark.h"
#include "server/thread.h"

struct entry {
    struct entry *next;
    struct td_record record;
};

// The writing thread's own.
struct tail {
    struct td_packet_writer writer;
    struct td_wal *wal;
    uint64_t segment_address;
    struct td_file watermark;
    struct td_record padding; // of no calls
};

struct td_wal {
    struct td_journal journal;
    const struct td_file *directory;
    struct td_segments *segments;
    struct td_space *space;
    struct td_wal_listener listener;
    struct td_thread thread;
    struct tail tail;

    pthread_mutex_t lock;
    pthread_cond_t queued;
    pthread_cond_t synced;
    struct entry *first;
    struct entry **end;
    uint64_t appended; // the position of the last record
    struct entry mark; // goes through the queue like a record
    bool is_marking;
    uint64_t mark_address;
    bool stopping;

    atomic_uint_fast64_t durable;
    atomic_bool failed; // after which `tail.writer.error` does not change
    atomic_uint_fast64_t syncs;
    atomic_uint_fast64_t sync_nanoseconds;
    atomic_uint_fast64_t bytes;
};

td_status td_wal_check(struct td_wal *wal, td_error *error) {
    if (!wal->failed)
        return TD_OK;
    return td_fail(error, TD_UNAVAILABLE,
                   "the log has failed, and no change is accepted until tensord restarts: %s",
                   wal->tail.writer.error.message);
}

static uint64_t address_of(const struct tail *tail) {
    return tail->segment_address + tail->writer.offset;
}

static td_status sync_segment(struct tail *tail, td_error *error) {
    struct td_packet_writer *writer = &tail->writer;
    if (writer->synced == writer->offset)
        return TD_OK;
    const uint64_t began = uv_hrtime();
    TD_TRY(td_file_sync(&writer->file, error));
    tail->wal->syncs++;
    tail->wal->sync_nanoseconds += uv_hrtime() - began;
    writer->synced = writer->offset;
    return TD_OK;
}

static td_status enter_segment(struct td_packet_writer *writer, td_error *error) {
    struct tail *tail = (struct tail *)writer;
    struct td_wal *wal = tail->wal;
    TD_TRY(sync_segment(tail, error));
    td_file_close(&writer->file);
    tail->segment_address = address_of(tail);
    const struct td_segment segment = td_segments_at(wal->segments, tail->segment_address);
    writer->salt = segment.salt;
    writer->size = segment.size;
    writer->offset = writer->synced = 0;
    wal->listener.on_growth(wal->listener.context);
    return td_file_open(&writer->file, wal->directory, td_segment_name(segment.number).text,
                        O_WRONLY | O_DIRECT, error);
}

static void write_record(struct td_packet_writer *writer, const struct td_record *record) {
    const bool stands_alone = record->bytes > td_packet_room(writer);
    if (stands_alone)
        td_packet_flush(writer);
    td_record_write(record, &writer->sink);
    if (stands_alone)
        td_packet_flush(writer);
}

// The most of the log that a record takes, with the padding that may follow it.
static uint64_t room_for(const struct td_wal *wal, const struct td_record *record) {
    return td_packet_bound(record->bytes) + wal->directory->block - TD_BLOCK;
}

// Writes the last packet, and goes on to the end of the disk's block.
static td_status flush_block(struct tail *tail) {
    struct td_packet_writer *writer = &tail->writer;
    while (td_packet_flush(writer) == TD_OK && writer->offset % tail->wal->directory->block != 0)
        td_record_write(&tail->padding, &writer->sink);
    return writer->status;
}

// Records that share one sync.
struct group {
    struct entry *first;
    uint64_t position; // of the last
    uint64_t reserved;
    bool has_mark;
    uint64_t mark_address;
};

// Frees each record once it is copied, so that its memory is back before its reply leaves.
static td_status write_group(struct td_wal *wal, struct group *group) {
    struct td_packet_writer *writer = &wal->tail.writer;
    for (struct entry *entry = group->first, *next; entry; entry = next) {
        next = entry->next;
        if (entry == &wal->mark) {
            flush_block(&wal->tail);
            group->has_mark = true;
            group->mark_address = address_of(&wal->tail);
            continue;
        }
        group->reserved += room_for(wal, &entry->record);
        write_record(writer, &entry->record);
        td_record_fini(&entry->record);
        td_free(entry);
    }
    if (flush_block(&wal->tail) == TD_OK)
        writer->status = sync_segment(&wal->tail, &writer->error);
    return writer->status;
}

static void commit(struct td_wal *wal, struct group *group) {
    struct tail *tail = &wal->tail;
    const uint64_t began_at = address_of(tail);
    const td_status status = write_group(wal, group);
    const uint64_t written = address_of(tail) - began_at;
    if (status == TD_OK && written > 0) {
        td_watermark_write(&tail->watermark, wal->directory,
                           (struct td_watermark){tail->writer.salt, tail->writer.synced});
        td_segments_refund(wal->segments, group->reserved - written);
        wal->bytes += written;
    } else if (status != TD_OK && !wal->failed) {
        td_log(TD_ERROR, "%s; refusing all changes until a restart", tail->writer.error.message);
    }

    pthread_mutex_lock(&wal->lock);
    if (status == TD_OK)
        wal->durable = group->position;
    else
        wal->failed = true;
    if (group->has_mark) {
        wal->is_marking = false;
        wal->mark_address = group->mark_address;
    }
    pthread_mutex_unlock(&wal->lock);
    wal->listener.on_progress(wal->listener.context);
    pthread_cond_broadcast(&wal->synced);
}

static void *write_log(void *context) {
    struct td_wal *wal = context;
    for (;;) {
        pthread_mutex_lock(&wal->lock);
        while (!wal->first && !wal->stopping)
            pthread_cond_wait(&wal->queued, &wal->lock);
        struct group group = {wal->first, wal->appended};
        wal->first = NULL;
        wal->end = &wal->first;
        pthread_mutex_unlock(&wal->lock);
        if (!group.first)
            return NULL;
        commit(wal, &group);
    }
}

// Gives the position of the last record.
static uint64_t enqueue(struct td_wal *wal, struct entry *entry) {
    entry->next = NULL;
    pthread_mutex_lock(&wal->lock);
    *wal->end = entry;
    wal->end = &entry->next;
    if (entry == &wal->mark)
        wal->is_marking = true;
    else
        wal->appended++;
    const uint64_t position = wal->appended;
    pthread_mutex_unlock(&wal->lock);
    pthread_cond_signal(&wal->queued);
    return position;
}

static td_status reserve(struct td_wal *wal, const struct td_request *request, uint64_t bytes,
                         bool may_block, td_error *error) {
    uint64_t stores = 0; // each may make a new variable
    for (size_t i = 0; i < request->count; i++)
        stores += request->calls[i].store_as != NULL;
    const bool is_delete = request->count == 1 && request->calls->op == &td_op_delete;
    td_status status = td_space_admit_variables(wal->space, stores, may_block, error);
    if (status == TD_OK)
        status = td_segments_reserve(wal->segments, bytes, is_delete, may_block, error);
    if (status == TD_RESOURCE_EXHAUSTED)
        wal->listener.on_full(wal->listener.context);
    return status;
}

static td_status append(struct td_journal *journal, const struct td_request *request,
                        bool may_block, uint64_t *position, td_error *error) {
    struct td_wal *wal = (struct td_wal *)journal;
    TD_TRY(td_wal_check(wal, error));
    struct entry *entry = td_calloc(1, sizeof *entry);
    if (!entry)
        return td_out_of_memory(error, sizeof *entry);
    td_status status = td_record_init(&entry->record, request, error);
    if (status == TD_OK)
        status = reserve(wal, request, room_for(wal, &entry->record), may_block, error);
    if (status == TD_OK) {
        *position = enqueue(wal, entry);
    } else {
        td_record_fini(&entry->record);
        td_free(entry);
    }
    return status;
}

static uint64_t mark(struct td_journal *journal) {
    struct td_wal *wal = (struct td_wal *)journal;
    return enqueue(wal, &wal->mark);
}

static td_status await(struct td_journal *journal, uint64_t position, bool may_block,
                       td_error *error) {
    struct td_wal *wal = (struct td_wal *)journal;
    if (may_block && wal->durable < position) {
        pthread_mutex_lock(&wal->lock);
        while (wal->durable < position && !wal->failed)
            pthread_cond_wait(&wal->synced, &wal->lock);
        pthread_mutex_unlock(&wal->lock);
    }
    const bool failed = wal->failed; // read first: `durable` stops moving before it is set
    if (wal->durable >= position)
        return TD_OK;
    return failed ? td_wal_check(wal, error) : TD_WOULD_BLOCK;
}

td_status td_wal_await_mark(struct td_wal *wal, uint64_t *address, td_error *error) {
    pthread_mutex_lock(&wal->lock);
    while (wal->is_marking)
        pthread_cond_wait(&wal->synced, &wal->lock);
    *address = wal->mark_address;
    pthread_mutex_unlock(&wal->lock);
    return td_wal_check(wal, error);
}

struct td_journal *td_wal_journal(struct td_wal *wal) {
    return &wal->journal;
}

void td_wal_stats(struct td_wal *wal, struct td_storage_stats *stats) {
    stats->failed = wal->failed;
    stats->syncs = wal->syncs;
    stats->sync_nanoseconds = wal->sync_nanoseconds;
    stats->log_bytes = wal->bytes;
}

static td_status start(struct td_wal *wal, td_error *error) {
    struct td_blocks buffer;
    TD_TRY(td_record_init(&wal->tail.padding, &(struct td_request){0}, error));
    TD_TRY(td_blocks_init(&buffer, TD_MAX_PACKET, error));
    td_packet_writer_init(&wal->tail.writer, buffer);
    wal->tail.writer.advance = enter_segment;
    wal->tail.wal = wal;
    wal->tail.segment_address = td_segments_extent(wal->segments).promised;
    return td_thread_start(&wal->thread, "td-log", write_log, wal, error);
}

td_status td_wal_create(const struct td_file *directory, struct td_segments *segments,
                        struct td_space *space, struct td_wal_listener listener,
                        struct td_wal **wal, td_error *error) {
    struct td_wal *created = td_alloc(sizeof *created);
    if (!created)
        return td_out_of_memory(error, sizeof *created);
    *created = (struct td_wal){{append, mark, await}, directory, segments, space, listener};
    created->end = &created->first;
    pthread_mutex_init(&created->lock, NULL);
    pthread_cond_init(&created->queued, NULL);
    pthread_cond_init(&created->synced, NULL);
    const td_status status = start(created, error);
    if (status == TD_OK)
        *wal = created;
    else
        td_wal_destroy(created);
    return status;
}

void td_wal_destroy(struct td_wal *wal) {
    if (!wal)
        return;
    pthread_mutex_lock(&wal->lock);
    wal->stopping = true;
    pthread_cond_signal(&wal->queued);
    pthread_mutex_unlock(&wal->lock);
    td_thread_join(&wal->thread);
    td_file_close(&wal->tail.watermark);
    td_file_close(&wal->tail.writer.file);
    td_record_fini(&wal->tail.padding);
    td_blocks_fini(&wal->tail.writer.buffer);
    pthread_cond_destroy(&wal->synced);
    pthread_cond_destroy(&wal->queued);
    pthread_mutex_destroy(&wal->lock);
    td_free(wal);
}
