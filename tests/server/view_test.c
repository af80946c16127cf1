#include "server/store/view.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "core/memory.h"
#include "server/memory/quota.h"
#include "support/suite.h"

// Spans several chunks, and ends in the middle of a cache line.
enum { BYTES = (1 << 20) + 37 };

struct range {
    size_t offset;
    size_t bytes;
};

static struct td_tensor *tensor;
static char *original;
static struct td_view *views;
static uint64_t seed;
static bool may_block = true;
static size_t leeway; // another thread's last few blocks may stay in the count

static void touch_range(const struct td_frame *frame, td_range_visitor *visit, void *context) {
    const struct range *range = frame->plan;
    visit(context, range->offset, range->bytes);
}

static td_status overwrite(struct range range) {
    static const struct td_op op = {.touch = touch_range};
    TD_TRY(td_views_preserve(&views, tensor, &(struct td_frame){&op, .plan = &range}, may_block,
                             &error));
    memset((char *)tensor->data + range.offset, (int)next_random(&seed), range.bytes);
    return TD_OK;
}

static void overwrite_somewhere(void) {
    const size_t offset = next_random(&seed) % BYTES;
    const size_t bytes = next_random(&seed) % (1U << next_random(&seed) % 19);
    assert_ok(overwrite((struct range){offset, MIN(bytes, BYTES - offset)}));
}

static void set_up(void) {
    assert_ok(td_tensor_create(TD_UINT8, &(struct td_shape){1, {BYTES}}, &tensor, &error));
    original = malloc(BYTES);
    for (size_t i = 0; i < BYTES; i++)
        original[i] = (char)next_random(&seed);
    memcpy(tensor->data, original, BYTES);
}

static void tear_down(void) {
    td_views_abandon(&views);
    td_tensor_unref(tensor);
    free(original);
    ck_assert_uint_le(td_memory_used(), leeway);
    ck_assert_uint_eq(td_quota_used(TD_QUOTA_PAST_STATES), 0);
}

static struct td_source *open_source(enum td_view_kind kind) {
    return td_view_source(td_view_open(&views, tensor, kind));
}

static bool refuse(void) {
    return false;
}

START_TEST(a_view_reads_as_it_was_while_writes_go_on) {
    seed = (uint64_t)_i;
    struct td_source *source = open_source(TD_VIEW_SNAPSHOT);
    char *seen = malloc(BYTES);
    for (size_t done = 0, step; done < BYTES; done += step) {
        for (int i = 0; i < 20; i++)
            overwrite_somewhere();
        step = next_random(&seed) % 100000;
        step = MIN(step, BYTES - done);
        assert_ok(source->read(source, seen + done, step, &error));
    }
    ck_assert(memcmp(seen, original, BYTES) == 0);
    source->close(source);
    free(seen);
}
END_TEST

START_TEST(a_view_restores_the_tensor) {
    seed = (uint64_t)_i;
    struct td_view *view = td_view_open(&views, tensor, TD_VIEW_UNDO);
    for (int i = 0; i < 200; i++)
        overwrite_somewhere();
    assert_ok(overwrite((struct range){BYTES - 5, 5}));
    td_view_restore(view);
    ck_assert(memcmp(tensor->data, original, BYTES) == 0);
    td_view_source(view)->close(td_view_source(view));
}
END_TEST

// A snapshot may be reading such a line, without having saved it.
START_TEST(restoring_does_not_write_a_line_that_was_only_saved) {
    const size_t page_bytes = (size_t)getpagesize();
    char *page = (char *)tensor->data + page_bytes - (uintptr_t)tensor->data % page_bytes;
    struct td_view *view = td_view_open(&views, tensor, TD_VIEW_UNDO);
    assert_ok(
        td_views_preserve(&views, tensor, &(struct td_frame){&(struct td_op){0}}, true, &error));
    ck_assert_int_eq(mprotect(page, page_bytes, PROT_READ), 0);
    td_view_restore(view);
    ck_assert_int_eq(mprotect(page, page_bytes, PROT_READ | PROT_WRITE), 0);
    td_view_source(view)->close(td_view_source(view));
}
END_TEST

START_TEST(what_has_been_read_is_not_saved) {
    struct td_source *source = open_source(TD_VIEW_SNAPSHOT);
    assert_ok(source->read(source, original, BYTES / 2, &error));
    td_memory_set_gate(refuse);
    assert_ok(overwrite((struct range){0, BYTES / 2 - 64}));
    td_memory_set_gate(NULL);
    source->close(source);
}
END_TEST

START_TEST(without_memory_a_snapshot_fails_the_write) {
    struct td_source *source = open_source(TD_VIEW_SNAPSHOT);
    td_memory_set_gate(refuse);
    assert_fails(overwrite((struct range){0, 8}), TD_RESOURCE_EXHAUSTED, "--max-memory");
    td_memory_set_gate(NULL);
    char seen[8];
    assert_ok(source->read(source, seen, sizeof seen, &error));
    ck_assert_mem_eq(seen, original, sizeof seen);
    source->close(source);
}
END_TEST

START_TEST(without_memory_a_download_gives_way) {
    struct td_source *source = open_source(TD_VIEW_DOWNLOAD);
    td_memory_set_gate(refuse);
    assert_ok(overwrite((struct range){0, 8}));
    td_memory_set_gate(NULL);
    assert_fails(source->read(source, original, 8, &error), TD_RESOURCE_EXHAUSTED, "download");
    source->close(source);
}
END_TEST

// Leaves past states room for about a third of the tensor.
static void limit_past_states(void) {
    td_memory_set_limit(TD_DISK_BUFFER_BYTES + BYTES * 2 / 3);
}

static void assert_reads_as_it_was(struct td_source *source) {
    char *seen = malloc(BYTES);
    td_error problem;
    ck_assert_int_eq(source->read(source, seen, BYTES, &problem), TD_OK);
    ck_assert(memcmp(seen, original, BYTES) == 0);
    free(seen);
}

START_TEST(past_the_quota_downloads_go_before_a_snapshot_is_held_up) {
    limit_past_states();
    struct td_source *snapshot = open_source(TD_VIEW_SNAPSHOT);
    struct td_source *download = open_source(TD_VIEW_DOWNLOAD);
    assert_ok(overwrite((struct range){0, BYTES / 4}));
    assert_fails(download->read(download, &(char){0}, 1, &error), TD_RESOURCE_EXHAUSTED,
                 "download");
    assert_reads_as_it_was(snapshot);
    snapshot->close(snapshot);
    download->close(download);
}
END_TEST

static void *overwrite_all(void *status) {
    *(td_status *)status = overwrite((struct range){0, BYTES});
    return NULL;
}

START_TEST(past_the_quota_a_write_waits_for_the_snapshot) {
    limit_past_states();
    struct td_source *snapshot = open_source(TD_VIEW_SNAPSHOT);
    may_block = false;
    ck_assert_int_eq(overwrite((struct range){0, BYTES}), TD_WOULD_BLOCK);
    may_block = true;
    leeway = 64 << 10;
    pthread_t writer;
    td_status status;
    ck_assert_int_eq(pthread_create(&writer, NULL, overwrite_all, &status), 0);
    assert_reads_as_it_was(snapshot);
    pthread_join(writer, NULL);
    ck_assert_int_eq(status, TD_OK);
    snapshot->close(snapshot);
}
END_TEST

START_TEST(a_tensor_that_only_a_download_keeps_is_a_past_state) {
    struct td_source *download = open_source(TD_VIEW_DOWNLOAD);
    td_views_abandon(&views);
    ck_assert_uint_eq(td_quota_used(TD_QUOTA_PAST_STATES), BYTES);
    ck_assert(td_views_drop_download() && !td_views_drop_download());
    download->close(download);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_view_reads_as_it_was_while_writes_go_on, 0, 10);
    tcase_add_loop_test(tests, a_view_restores_the_tensor, 0, 10);
    tcase_add_test(tests, restoring_does_not_write_a_line_that_was_only_saved);
    tcase_add_test(tests, what_has_been_read_is_not_saved);
    tcase_add_test(tests, without_memory_a_snapshot_fails_the_write);
    tcase_add_test(tests, without_memory_a_download_gives_way);
    tcase_add_test(tests, past_the_quota_downloads_go_before_a_snapshot_is_held_up);
    tcase_add_test(tests, past_the_quota_a_write_waits_for_the_snapshot);
    tcase_add_test(tests, a_tensor_that_only_a_download_keeps_is_a_past_state);
}
