// An input is a line with a route, a line with a file's header, and then its data. The route is
// "import", or one that try_body takes. With "raw", all after the first line is a file to import.
#include <sys/param.h>

#include "proto/checkpoint.h"
#include "support/fuzz.h"
#include "support/trial.h"

static bool feed(struct td_safetensors_reader *file, const char *data, const char *end) {
    enum { STEP = 5 };
    for (; data < end; data += STEP) {
        if (!accepted(td_safetensors_feed(file, data, (size_t)MIN(STEP, end - data), &error)))
            return false;
    }
    return true;
}

// Working out the header's length here lets mutations change it.
static bool feed_lines(struct td_safetensors_reader *file, const char *header, const char *end) {
    const char *header_end = strchrnul(header, '\n');
    const uint64_t length = (uint64_t)(header_end - header);
    return feed(file, (const char *)&length, (const char *)(&length + 1)) &&
           feed(file, header, header_end) && feed(file, header_end + 1, end);
}

static bool is_route(const char *text, const char *route) {
    return strncmp(text, route, strlen(route)) == 0 && text[strlen(route)] == '\n';
}

void fuzz_one(const char *text, size_t length) {
    const char *line_end = memchr(text, '\n', length), *end = text + length;
    if (!line_end)
        return;
    const bool raw = is_route(text, "raw");
    struct td_safetensors_reader file = {.expected_bytes = raw ? (size_t)(end - line_end - 1) : 0};
    if (raw || is_route(text, "import"))
        td_checkpoint_begin(&file);
    const bool whole =
        (raw ? feed(&file, line_end + 1, end) : feed_lines(&file, line_end + 1, end)) &&
        accepted(td_safetensors_finish(&file, &error));
    struct td_request request = {0};
    if (whole && (raw || is_route(text, "import")))
        try_request(td_checkpoint_read(&file, (enum td_if_exists)(length % 3), &request, &error),
                    &request);
    else if (whole)
        try_body(text, (size_t)(line_end - text), &(struct td_body){.file = &file});
    td_safetensors_reader_fini(&file);
}

// To keep the seeds legible, ' stands for " and ` for \".
static void add_quoted(fuzz_seed_taker *add, const char *text) {
    struct td_buffer seed = {0};
    for (; *text; text++) {
        td_buffer_add_text(&seed, *text == '`' ? "\\" : "");
        td_buffer_add(&seed, strchr("'`", *text) ? "\"" : text, 1);
    }
    add(seed.data, seed.length);
    td_buffer_fini(&seed);
}

void fuzz_seeds(fuzz_seed_taker *add) {
    ADD_SEED(add, "raw\n\2\0\0\0\0\0\0\0{}");
    add_quoted(add, "x\n{'data':{'dtype':'BOOL','shape':[2,2],'data_offsets':[0,4]}}\n\1\1\2\3");
    add_quoted(add, "import\n{'w':{'dtype':'F16','shape':[1],'data_offsets':[4,6]},"
                    "'b':{'dtype':'I32','shape':[],'data_offsets':[0,4]}}\n123456");
    add_quoted(add, "import\n{'__metadata__':{'tensord':'{"
                    "`lists`:{`a`:{`element_shape`:[-1],`runs`:[[2,[2]],[1,null]]}},"
                    "`shards`:{`b`:{`index`:0,`count`:2,`shape`:[3]}}}'},"
                    "'a':{'dtype':'U8','shape':[4],'data_offsets':[0,4]},"
                    "'b':{'dtype':'I8','shape':[2],'data_offsets':[4,6]}}\n123456");
    add_quoted(add, "Gather\n{'__metadata__':{'json':'{`params`:`w`}'},"
                    "'indices':{'dtype':'U8','shape':[2],'data_offsets':[0,2]}}\n\1\2");
    add_quoted(add, "batch\n{'__metadata__':{'json':'{`ops`:[{`op`:`TensorListStack`,"
                    "`input_handle`:{`element_dtype`:`int8`,`element_shape`:-1,"
                    "`elements`:[null]}}]}'},'ops.0.input_handle.elements.0':"
                    "{'dtype':'I8','shape':[2],'data_offsets':[0,2]}}\n12");
}
