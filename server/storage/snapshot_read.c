#include <stdio.h>
#include <sys/param.h>

#include "core/memory.h"
#include "proto/checkpoint.h"
#include "server/storage/packet.h"
#include "server/storage/part.h"
#include "server/storage/snapshot.h"
#include "server/store/receipts.h"

struct snapshot {
    struct td_unpacker state;
    struct td_packet_reader reader;
    const struct td_file *directory;
    uint64_t generation;
    struct td_store *store;
    // The last variable read. It is held back, since a list may go on in the next part.
    char name[TD_TEXT_SIZE];
    uint64_t version;
    struct td_value value;
};

static td_status next_packet(struct td_unpacker *unpacker, td_error *error) {
    struct td_packet_reader *reader = &((struct snapshot *)unpacker)->reader;
    const td_status status = td_packet_read(reader, unpacker, error);
    if (status != TD_NOT_FOUND)
        return status;
    return td_damaged(reader->file.name.text, reader->offset,
                      "it is cut short or fails its checksum", error);
}

static td_status store_held(struct snapshot *snapshot, td_error *error) {
    if (td_value_exists(snapshot->value))
        TD_TRY(td_store_restore(snapshot->store, snapshot->name, snapshot->value, snapshot->version,
                                error));
    td_value_unref(snapshot->value);
    snapshot->value = (struct td_value){0};
    return TD_OK;
}

static td_status join(struct td_list *list, const struct td_list *piece, td_error *error) {
    struct td_list_edit *edit;
    TD_TRY(td_list_edit_create(list->length + piece->length, piece->length, &edit, error));
    for (int64_t i = 0; i < piece->length; i++)
        edit->entries[i] =
            (struct td_list_entry){list->length + i, td_tensor_ref(piece->elements[i])};
    const td_status status = td_list_apply(list, edit, error);
    td_list_edit_destroy(edit);
    return status;
}

static td_status add_variable(struct snapshot *snapshot, const struct td_call *put,
                              td_error *error) {
    const struct td_value value = put->operands[0].value;
    char name[TD_TEXT_SIZE];
    td_unpack_text(&snapshot->state, name);
    const uint64_t version = td_unpack_number(&snapshot->state, UINT64_MAX);
    TD_TRY(snapshot->state.status);
    if (strcmp(name, put->store_as) != 0)
        return td_invalid(error, "the snapshot holds \"%s\" where its state file has \"%s\"",
                          put->store_as, name);
    if (value.list && snapshot->value.list && strcmp(name, snapshot->name) == 0)
        return join(snapshot->value.list, value.list, error);
    TD_TRY(store_held(snapshot, error));
    snprintf(snapshot->name, sizeof snapshot->name, "%s", name);
    snapshot->version = version;
    snapshot->value = td_value_ref(value);
    return TD_OK;
}

static td_status add_variables(struct snapshot *snapshot, struct td_safetensors_reader *part,
                               td_error *error) {
    struct td_request puts = {0};
    td_status status = td_checkpoint_read(part, TD_IF_EXISTS_FAIL, &puts, error);
    for (size_t i = 0; status == TD_OK && i < puts.count; i++)
        status = add_variable(snapshot, &puts.calls[i], error);
    td_request_fini(&puts);
    return status;
}

static td_status read_part(struct snapshot *snapshot, uint64_t number, uint64_t size,
                           td_error *error) {
    const size_t checksum_bytes = howmany(size, TD_SNAPSHOT_CHUNK) * sizeof(uint64_t);
    uint64_t *checksums = td_alloc(checksum_bytes);
    if (!checksums)
        return td_out_of_memory(error, checksum_bytes);
    struct td_file file = {0};
    struct td_safetensors_reader part = {0};
    td_checkpoint_begin(&part);
    td_unpack_bytes(&snapshot->state, checksums, checksum_bytes);
    td_status status = snapshot->state.status;
    if (status == TD_OK)
        status = td_file_open(&file, snapshot->directory,
                              td_part_name(snapshot->generation, number).text, O_RDONLY | O_DIRECT,
                              error);
    if (status == TD_OK)
        status = td_part_read(&file, size, checksums, &part, error);
    if (status == TD_OK)
        status = add_variables(snapshot, &part, error);
    td_safetensors_reader_fini(&part);
    td_file_close(&file);
    td_free(checksums);
    return status;
}

static td_status read_all(struct snapshot *snapshot, uint64_t salt, td_error *error) {
    TD_TRY(td_packet_reader_open(&snapshot->reader, snapshot->directory,
                                 td_state_name(snapshot->generation).text, salt, error));
    TD_TRY(td_receipts_load(td_store_receipts(snapshot->store), &snapshot->state));
    for (uint64_t number = 0, size; (size = td_unpack_number(&snapshot->state, INT64_MAX)) > 0;)
        TD_TRY(read_part(snapshot, number++, size, error));
    TD_TRY(snapshot->state.status);
    return store_held(snapshot, error);
}

td_status td_snapshot_read(const struct td_file *directory, struct td_snapshot_id id,
                           struct td_store *store, td_error *error) {
    struct snapshot snapshot = {.state = {.refill = next_packet, .error = error},
                                .directory = directory,
                                .generation = id.generation,
                                .store = store};
    const td_status status = read_all(&snapshot, id.salt, error);
    td_value_unref(snapshot.value);
    td_packet_reader_fini(&snapshot.reader);
    return status;
}
