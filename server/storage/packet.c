#include "server/storage/packet.h"
#include "server/checksum.h"

#include <sys/param.h>

struct header {
    uint64_t checksum;
    uint64_t payload_checksum;
    uint64_t length;
    uint64_t synced;
};

enum { HEADER_BYTES = sizeof(struct header) };

static uint64_t header_checksum(const struct header *header, uint64_t salt, uint64_t offset) {
    const size_t skipped = sizeof header->checksum;
    return XXH3_64bits_withSeed((const char *)header + skipped, HEADER_BYTES - skipped,
                                salt + offset);
}

size_t td_packet_room(const struct td_packet_writer *writer) {
    const size_t packet = MIN(writer->buffer.bytes, writer->size - writer->offset);
    return packet > 0 ? packet - HEADER_BYTES - writer->length : 0;
}

td_status td_packet_flush(struct td_packet_writer *writer) {
    if (writer->status != TD_OK || writer->length == 0)
        return writer->status;
    char *packet = writer->buffer.data;
    const size_t filled = HEADER_BYTES + writer->length;
    const size_t padded = roundup(filled, TD_BLOCK);
    struct header header = {0, XXH3_64bits(packet + HEADER_BYTES, writer->length), writer->length,
                            writer->synced};
    header.checksum = header_checksum(&header, writer->salt, writer->offset);
    memcpy(packet, &header, HEADER_BYTES);
    memset(packet + filled, 0, padded - filled);
    writer->status = td_file_write(&writer->file, packet, padded, writer->offset, &writer->error);
    writer->offset += padded;
    writer->length = 0;
    return writer->status;
}

static void write_payload(struct td_sink *sink, const void *data, size_t bytes) {
    struct td_packet_writer *writer = (struct td_packet_writer *)sink;
    for (size_t done = 0; done < bytes && writer->status == TD_OK;) {
        const size_t taken = MIN(bytes - done, td_packet_room(writer));
        memcpy(writer->buffer.data + HEADER_BYTES + writer->length, (const char *)data + done,
               taken);
        writer->length += taken;
        done += taken;
        if (done < bytes && td_packet_flush(writer) == TD_OK && writer->offset == writer->size)
            writer->status = writer->advance(writer, &writer->error);
    }
}

void td_packet_writer_init(struct td_packet_writer *writer, struct td_blocks buffer) {
    *writer = (struct td_packet_writer){.sink = {write_payload}, .buffer = buffer};
}

uint64_t td_packet_bound(uint64_t bytes) {
    const uint64_t packets = 2 * (bytes >> 20) + 4;
    return roundup(bytes + packets * HEADER_BYTES, TD_BLOCK);
}

td_status td_packet_reader_open(struct td_packet_reader *reader, const struct td_file *directory,
                                const char *name, uint64_t salt, td_error *error) {
    td_file_close(&reader->file);
    *reader = (struct td_packet_reader){.salt = salt, .buffer = reader->buffer};
    if (!reader->buffer.data)
        TD_TRY(td_blocks_init(&reader->buffer, TD_MAX_PACKET, error));
    TD_TRY(td_file_open(&reader->file, directory, name, O_RDONLY | O_DIRECT, error));
    return td_file_size(&reader->file, &reader->size, error);
}

void td_packet_reader_fini(struct td_packet_reader *reader) {
    td_file_close(&reader->file);
    td_blocks_fini(&reader->buffer);
}

// Brings `bytes` from `offset` into the buffer, reading ahead as far as `end`.
static td_status fetch(struct td_packet_reader *reader, uint64_t offset, size_t bytes, uint64_t end,
                       const char **data, td_error *error) {
    if (offset + bytes > end)
        return TD_NOT_FOUND;
    if (offset < reader->window || offset + bytes > reader->window + reader->window_size) {
        const size_t size = MIN(reader->buffer.bytes, end - offset);
        reader->window_size = 0;
        TD_TRY(td_file_read(&reader->file, reader->buffer.data, size, offset, error));
        reader->window = offset;
        reader->window_size = size;
    }
    *data = reader->buffer.data + (offset - reader->window);
    return TD_OK;
}

static td_status read_header(struct td_packet_reader *reader, uint64_t offset, uint64_t end,
                             struct header *header, td_error *error) {
    const char *data;
    TD_TRY(fetch(reader, offset, HEADER_BYTES, end, &data, error));
    memcpy(header, data, HEADER_BYTES);
    const bool is_valid = header->length > 0 && header->length <= TD_MAX_PACKET - HEADER_BYTES &&
                          header->checksum == header_checksum(header, reader->salt, offset);
    return is_valid ? TD_OK : TD_NOT_FOUND;
}

td_status td_packet_read(struct td_packet_reader *reader, struct td_unpacker *unpacker,
                         td_error *error) {
    struct header header;
    const char *packet;
    TD_TRY(read_header(reader, reader->offset, reader->size, &header, error));
    const size_t filled = HEADER_BYTES + header.length;
    TD_TRY(fetch(reader, reader->offset, filled, reader->size, &packet, error));
    if (XXH3_64bits(packet + HEADER_BYTES, header.length) != header.payload_checksum)
        return TD_NOT_FOUND;
    unpacker->at = packet + HEADER_BYTES;
    unpacker->end = packet + filled;
    reader->offset += roundup(filled, TD_BLOCK);
    return TD_OK;
}

td_status td_packet_scan(struct td_packet_reader *reader, uint64_t end, int64_t *synced,
                         td_error *error) {
    end = MIN(end, reader->size);
    *synced = -1;
    for (uint64_t offset = reader->offset; offset < end; offset += TD_BLOCK) {
        struct header header;
        const td_status status = read_header(reader, offset, end, &header, error);
        if (status == TD_OK)
            *synced = MAX(*synced, (int64_t)header.synced);
        else if (status != TD_NOT_FOUND)
            return status;
    }
    return TD_OK;
}
