#include <errno.h>
#include <sys/param.h>

#include "proto/checkpoint.h"
#include "proto/packed_list.h"
#include "server/checksum.h"
#include "server/storage/packet.h"
#include "server/storage/snapshot.h"
#include "server/store/receipts.h"

enum {
    // Reading a header takes many times its size in memory, so parts are cut far below the limit of
    // safetensors. These are upper bounds on what goes into one.
    HEADER_BUDGET = 2 << 20,
    VARIABLE_COST = 256,
    DIMENSION_COST = 44,
    NAME_BYTE_COST = 6,
    RUN_COST = 20,
    // A sync of the log also waits for what the disk has cached of the snapshot.
    SYNC_EVERY = 16 << 20,
};

// The variables of one file. Lists that are cut, which can only be the first and the last, are
// stood in for by `pieces` that borrow their elements.
struct part {
    struct td_buffer variables; // of struct td_output
    struct td_list pieces[2];
    size_t cost;
};

struct snapshot {
    struct td_packet_writer state;
    const struct td_file *directory;
    struct td_snapshot_id id;
    struct td_listing *listing;
    atomic_uint_fast64_t *allocated;
    size_t next_variable;
    int64_t next_element;
};

static size_t element_cost(const struct td_tensor *element, const struct td_tensor *previous) {
    const size_t rank = element ? (size_t)element->shape.rank : 0;
    return 1 + (td_list_same_run(element, previous) ? 0 : RUN_COST + rank * DIMENSION_COST);
}

// Cuts `variable` down to the next elements that fit. Gives whether they are the last.
static bool take_elements(struct snapshot *snapshot, struct part *part,
                          struct td_output *variable) {
    const struct td_list *list = variable->value.list;
    const int64_t first = snapshot->next_element;
    int64_t end = first;
    size_t bytes = 0;
    for (; end < list->length && (end == first || part->cost < HEADER_BUDGET); end++) {
        const struct td_tensor *element = list->elements[end];
        part->cost += element_cost(element, end > first ? list->elements[end - 1] : NULL);
        bytes += element ? element->bytes : 0;
    }
    if (end - first < list->length) {
        struct td_list *piece = &part->pieces[first == 0];
        *piece = (struct td_list){.dtype = list->dtype,
                                  .element_shape = list->element_shape,
                                  .length = end - first,
                                  .bytes = bytes,
                                  .elements = list->elements + first};
        variable->value.list = piece;
        td_value_summarize(variable->value, &variable->summary);
    }
    snapshot->next_element = end < list->length ? end : 0;
    return end == list->length;
}

static void plan_part(struct snapshot *snapshot, struct part *part) {
    while (snapshot->next_variable < snapshot->listing->count && part->cost < HEADER_BUDGET) {
        struct td_output variable = snapshot->listing->variables[snapshot->next_variable];
        part->cost += VARIABLE_COST + strlen(variable.name) * NAME_BYTE_COST +
                      (size_t)MAX(variable.summary.shape.rank, 0) * DIMENSION_COST;
        if (!variable.summary.is_list || take_elements(snapshot, part, &variable))
            snapshot->next_variable++;
        td_buffer_add(&part->variables, &variable, sizeof variable);
    }
}

static td_status write_chunks(const struct td_file *file, struct td_stream *stream, char *chunk,
                              struct td_buffer *description, td_error *error) {
    struct td_fs *fs = file->fs;
    const size_t size = td_stream_size(stream);
    const int allocated = fs->allocate(fs, file->descriptor, roundup(size, TD_BLOCK));
    if (allocated != -EOPNOTSUPP)
        TD_TRY(td_io_check(allocated, "allocate", file->name.text, error));
    td_pack_number(description, size);
    for (size_t offset = 0; offset < size; offset += TD_SNAPSHOT_CHUNK) {
        const size_t bytes = MIN(size - offset, TD_SNAPSHOT_CHUNK);
        const size_t padded = roundup(bytes, TD_BLOCK);
        TD_TRY(td_stream_read(stream, chunk, bytes, error));
        memset(chunk + bytes, 0, padded - bytes);
        td_pack_word(description, XXH3_64bits(chunk, bytes));
        if (offset > 0 && offset % SYNC_EVERY == 0)
            TD_TRY(td_file_sync(file, error));
        TD_TRY(td_file_write(file, chunk, padded, offset, error));
    }
    return td_file_truncate(file, size, error);
}

static td_status create(struct td_file *file, const struct snapshot *snapshot, const char *name,
                        td_error *error) {
    return td_file_open(file, snapshot->directory, name, O_WRONLY | O_CREAT | O_TRUNC | O_DIRECT,
                        error);
}

static td_status write_file(const struct snapshot *snapshot, uint64_t number,
                            const struct td_buffer *planned, struct td_buffer *description,
                            td_error *error) {
    const struct td_output *variables = (const struct td_output *)planned->data;
    const size_t count = planned->length / sizeof *variables;
    struct td_stream stream = {0};
    struct td_file file;
    TD_TRY(td_buffer_check(planned, error));
    TD_TRY(create(&file, snapshot, td_part_name(snapshot->id.generation, number).text, error));
    td_status status = td_checkpoint_write(variables, count, &stream, error);
    *snapshot->allocated += roundup(td_stream_size(&stream), file.block);
    if (status == TD_OK)
        status = write_chunks(&file, &stream, snapshot->state.buffer.data, description, error);
    td_stream_fini(&stream);
    td_file_close(&file);
    TD_TRY(status);
    for (size_t i = 0; i < count; i++) {
        td_pack_text(description, variables[i].name);
        td_pack_number(description, variables[i].version);
    }
    return td_buffer_check(description, error);
}

static td_status flush_state(struct snapshot *snapshot, td_error *error) {
    const td_status status = td_packet_flush(&snapshot->state);
    if (status != TD_OK)
        *error = snapshot->state.error;
    return status;
}

static td_status write_part(struct snapshot *snapshot, uint64_t number, td_error *error) {
    struct part part = {0};
    struct td_buffer description = {0};
    size_t finished = snapshot->next_variable;
    TD_TRY(flush_state(snapshot, error)); // the part is written through the same buffer
    plan_part(snapshot, &part);
    const td_status status = write_file(snapshot, number, &part.variables, &description, error);
    if (status == TD_OK)
        snapshot->state.sink.write(&snapshot->state.sink, description.data, description.length);
    while (finished < snapshot->next_variable)
        td_output_fini(&snapshot->listing->variables[finished++]);
    td_buffer_fini(&description);
    td_buffer_fini(&part.variables);
    return status;
}

static td_status write_all(struct snapshot *snapshot, struct td_receipts *receipts,
                           td_error *error) {
    struct td_packet_writer *state = &snapshot->state;
    TD_TRY(create(&state->file, snapshot, td_state_name(snapshot->id.generation).text, error));
    TD_TRY(td_receipts_save(receipts, snapshot->id.time, &state->sink, error));
    td_receipts_unpin(receipts);
    for (uint64_t number = 0; snapshot->next_variable < snapshot->listing->count; number++)
        TD_TRY(write_part(snapshot, number, error));
    td_sink_number(&state->sink, 0);
    TD_TRY(flush_state(snapshot, error));
    *snapshot->allocated += roundup(state->offset, state->file.block);
    return td_file_sync(&state->file, error);
}

td_status td_snapshot_write(const struct td_file *directory, struct td_snapshot_id id,
                            struct td_listing *listing, struct td_receipts *receipts,
                            struct td_blocks buffer, atomic_uint_fast64_t *allocated,
                            td_error *error) {
    struct snapshot snapshot = {
        .directory = directory, .id = id, .listing = listing, .allocated = allocated};
    td_packet_writer_init(&snapshot.state, buffer);
    snapshot.state.salt = id.salt;
    snapshot.state.size = UINT64_MAX;
    const td_status status = write_all(&snapshot, receipts, error);
    td_file_close(&snapshot.state.file);
    return status;
}
