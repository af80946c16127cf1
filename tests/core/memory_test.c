// The allocator, and the arenas and buffers on top of it.
#include <pthread.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/arena.h"
#include "core/buffer.h"
#include "core/memory.h"
#include "support/suite.h"

static const size_t mib = 1 << 20;

START_TEST(the_limit_holds_and_freed_memory_counts_no_more) {
    td_memory_set_limit(20 * mib);
    void *first = td_alloc(12 * mib);
    ck_assert_ptr_nonnull(first);
    ck_assert_uint_ge(td_memory_used(), 12 * mib);
    ck_assert_ptr_null(td_alloc(12 * mib));
    ck_assert(!td_memory_reserve(12 * mib));
    td_free(first);
    ck_assert_uint_eq(td_memory_used(), 0);
    void *second = td_alloc(16 * mib);
    ck_assert_ptr_nonnull(second);
    td_free(second);
    ck_assert_ptr_null(td_calloc(SIZE_MAX / 2, 4));
}

START_TEST(reused_memory_is_zeroed_on_request) {
    const size_t bytes = _i ? 8 * mib : 100;
    td_free(memset(td_alloc(bytes), 1, bytes));
    char *block = td_calloc(bytes, 1);
    ck_assert_ptr_null(memchr(block, 1, bytes));
    block[99] = 7;
    block = td_realloc(block, 16 * mib);
    ck_assert_int_eq(block[99], 7);
    td_free(block);
}

static bool is_mapped(void *block) {
    char *page = (char *)block - (uintptr_t)block % (uintptr_t)getpagesize();
    return msync(page, 1, MS_ASYNC) == 0;
}

START_TEST(an_unused_large_block_goes_back_even_while_others_are_reused) {
    void *idle = td_alloc(64 * mib), *busy = td_alloc(8 * mib);
    td_free(idle);
    for (int i = 0; i < 2; i++) {
        ck_assert(is_mapped(idle));
        td_free(busy);
        td_memory_trim();
        ck_assert(is_mapped(busy));
        ck_assert_ptr_eq(td_alloc(8 * mib), busy);
    }
    ck_assert(!is_mapped(idle));
    td_free(busy);
}

static void *allocate_a_third(void *barrier) {
    pthread_barrier_wait(barrier);
    return td_alloc(td_memory_limit() / 3);
}

START_TEST(a_freed_block_is_room_for_all_while_one_thread_unmaps_it) {
    td_memory_set_limit(256 * mib);
    for (int round = 0; round < 5; round++) {
        td_free(memset(td_calloc(240, mib), 1, 240 * mib));
        pthread_barrier_t barrier;
        pthread_t other;
        pthread_barrier_init(&barrier, NULL, 2);
        ck_assert_int_eq(pthread_create(&other, NULL, allocate_a_third, &barrier), 0);
        void *own = allocate_a_third(&barrier), *others;
        pthread_join(other, &others);
        ck_assert(own && others);
        td_free(own);
        td_free(others);
    }
}

START_TEST(an_arena_gives_separate_zeroed_blocks) {
    struct td_arena arena = {0};
    const char *word = td_arena_copy(&arena, "tensors", 6);
    for (size_t bytes = 1; bytes < 100000; bytes *= 3) {
        char *block = td_arena_alloc(&arena, bytes, 1);
        ck_assert_uint_eq((uintptr_t)block % alignof(max_align_t), 0);
        ck_assert_ptr_null(memchr(block, 1, bytes));
        memset(block, 1, bytes);
    }
    ck_assert_str_eq(word, "tensor");
    ck_assert_ptr_null(td_arena_alloc(&arena, SIZE_MAX, 2));
    td_arena_fini(&arena);
    ck_assert_uint_eq(td_memory_used(), 0);
}

START_TEST(a_buffer_remembers_a_lost_write) {
    struct td_buffer buffer = {0};
    td_buffer_add_integer(&buffer, INT64_MIN);
    td_buffer_add_format(&buffer, " %2000d", 0);
    ck_assert_uint_eq(buffer.length, 2021);
    ck_assert_mem_eq(buffer.data, "-9223372036854775808 ", 21);
    assert_ok(td_buffer_check(&buffer, &error));
    ck_assert_ptr_null(td_buffer_reserve(&buffer, SIZE_MAX));
    td_buffer_add_text(&buffer, "more");
    ck_assert_uint_eq(buffer.length, 2021);
    assert_fails(td_buffer_check(&buffer, &error), TD_RESOURCE_EXHAUSTED, "out of memory");
    td_buffer_fini(&buffer);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_limit_holds_and_freed_memory_counts_no_more);
    tcase_add_loop_test(tests, reused_memory_is_zeroed_on_request, 0, 2);
    tcase_add_test(tests, an_unused_large_block_goes_back_even_while_others_are_reused);
    tcase_add_test(tests, a_freed_block_is_room_for_all_while_one_thread_unmaps_it);
    tcase_add_test(tests, an_arena_gives_separate_zeroed_blocks);
    tcase_add_test(tests, a_buffer_remembers_a_lost_write);
}
