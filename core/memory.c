#include "core/memory.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20,
    PAGE = 64 << 10, // a multiple of every supported page size
    // Blocks from this size get a mapping of their own. Smaller ones come from malloc.
    MAPPED_FROM = 2 * HUGE_PAGE,
    // A thread settles its count with the others' when it has drifted by this much.
    DRIFT = 64 << 10,
    // A fresh mapping costs a pass over memory to zero it, so this many freed ones are kept.
    SPARE_COUNT = 256,
    // A larger one is slow to unmap, which should fall on whoever frees it.
    LARGEST_SPARE = 1 << 30,
    // Resident memory is measured each time that this part of the limit has been allocated.
    MEASURED_EVERY = 64,
    // It may pass the bytes in use by this part of the limit before the excess counts.
    FRAGMENTATION_ALLOWED = 20,
};

#define ANY_AGE UINT64_MAX

struct header {
    size_t bytes; // with the header
    size_t mapped;
};

static size_t limit = PTRDIFF_MAX / 4;
static atomic_ptrdiff_t used; // spares included
static _Thread_local ptrdiff_t unsettled;
static _Thread_local size_t overdraft;
static bool (*gate)(void);

static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;
static struct spare {
    struct header *header;
    uint64_t since; // the count of trims when it was freed
} spares[SPARE_COUNT];
static atomic_size_t spare_bytes;

static int kept_by_malloc; // at the top of each arena
static atomic_uint_fast64_t trims;

// A sanitizer's own memory would be taken for gaps.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { COUNTS_GAPS = false };
#else
enum { COUNTS_GAPS = true };
#endif

static int statm = -1; // /proc/self/statm
static atomic_size_t fragmented;
static atomic_size_t reserved_since_measure;

static size_t read_resident(bool with_files) {
    char text[128] = "", *at = text;
    if (statm < 0 || pread(statm, text, sizeof text - 1, 0) < 0)
        return 0;
    size_t pages[3]; // mapped, resident, and resident for files
    for (int i = 0; i < 3; i++)
        pages[i] = strtoull(at, &at, 10);
    return (pages[1] - (with_files ? 0 : pages[2])) * (size_t)getpagesize();
}

static void measure_fragmentation(void) {
    const size_t resident = COUNTS_GAPS ? read_resident(false) : 0;
    const size_t allowed = (size_t)MAX(used, 0) + limit / FRAGMENTATION_ALLOWED;
    fragmented = resident - MIN(resident, allowed);
    reserved_since_measure = 0;
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

// Trimming can be slow, so it may take only a tenth of the time.
bool td_memory_reduce_fragmentation(void) {
    static atomic_uint_fast64_t next_trim;
    const size_t before = fragmented;
    if (before == 0)
        return false;
    const uint64_t began = nanoseconds();
    if (began >= next_trim) {
        malloc_trim(0);
        next_trim = began + 10 * (nanoseconds() - began);
    }
    measure_fragmentation();
    return fragmented < before;
}

void td_memory_unreserve(size_t bytes) {
    unsettled -= (ptrdiff_t)bytes;
    if (unsettled < -DRIFT) {
        used += unsettled;
        unsettled = 0;
    }
}

static void unmap(struct header *header) {
    const size_t mapped = header->mapped;
    munmap(header, mapped);
    td_memory_unreserve(mapped);
}

// Takes out a spare mapping of `least` to `most` bytes that was freed before that many trims, if
// there is one. It still counts in `spare_bytes`.
static struct header *take_spare(size_t least, size_t most, uint64_t before) {
    struct header *found = NULL;
    pthread_mutex_lock(&spare_lock);
    for (struct spare *spare = spares; spare < spares + SPARE_COUNT && !found; spare++) {
        struct header *header = spare->header;
        if (header && header->mapped >= least && header->mapped <= most && spare->since < before) {
            found = header;
            spare->header = NULL;
        }
    }
    pthread_mutex_unlock(&spare_lock);
    return found;
}

static bool keep_spare(struct header *header) {
    bool kept = false;
    pthread_mutex_lock(&spare_lock);
    for (struct spare *spare = spares; spare < spares + SPARE_COUNT && !kept; spare++) {
        if (!spare->header) {
            *spare = (struct spare){header, trims};
            spare_bytes += header->mapped;
            kept = true;
        }
    }
    pthread_mutex_unlock(&spare_lock);
    return kept;
}

// Returns how many bytes went, or 0 if there was no such spare.
static size_t drop_spare(uint64_t before) {
    struct header *spare = take_spare(0, SIZE_MAX, before);
    const size_t bytes = spare ? spare->mapped : 0;
    if (spare)
        unmap(spare);
    spare_bytes -= bytes;
    return bytes;
}

static struct header *reuse_spare(size_t bytes) {
    struct header *spare = take_spare(bytes, bytes + bytes / 32 + PAGE, ANY_AGE);
    if (spare)
        spare_bytes -= spare->mapped;
    return spare;
}

// The most that may be in use if `bytes` more are to fit. Blocks from malloc can go into the gaps.
static ptrdiff_t ceiling_for(size_t bytes) {
    return (ptrdiff_t)(limit + overdraft - bytes) -
           (ptrdiff_t)(bytes < MAPPED_FROM ? 0 : fragmented);
}

bool td_memory_reserve(size_t bytes) {
    if (bytes > limit + overdraft)
        return false;
    if (bytes < DRIFT && unsettled + (ptrdiff_t)bytes < DRIFT &&
        used + unsettled <= ceiling_for(bytes)) {
        unsettled += (ptrdiff_t)bytes;
        return true;
    }
    reserved_since_measure += MAX(bytes, DRIFT);
    if (reserved_since_measure > limit / MEASURED_EVERY)
        measure_fragmentation();
    for (;;) {
        const bool had_spares = spare_bytes > 0;
        used += unsettled;
        unsettled = 0;
        for (ptrdiff_t seen = used; seen <= ceiling_for(bytes);) {
            if (atomic_compare_exchange_weak(&used, &seen, seen + (ptrdiff_t)bytes))
                return true;
        }
        if (!had_spares && !td_memory_reduce_fragmentation())
            return false;
        if (had_spares && !drop_spare(ANY_AGE))
            sched_yield(); // another thread is unmapping the last
    }
}

// The mapping starts on a huge page and ends where the block does, so its tail wastes little.
static struct header *map(size_t bytes) {
    const size_t length = roundup(bytes, PAGE);
    // Spares of other sizes give way, so that they never add to the peak.
    for (size_t dropped = 0, last = 1; last > 0 && dropped < length; dropped += last)
        last = drop_spare(ANY_AGE);
    if (!td_memory_reserve(length))
        return NULL;
    char *area =
        mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED) {
        td_memory_unreserve(length);
        return NULL;
    }
    const size_t skipped = -(uintptr_t)area % HUGE_PAGE;
    munmap(area, skipped);
    munmap(area + skipped + length, HUGE_PAGE - skipped);
    madvise(area + skipped, length, MADV_HUGEPAGE);
    struct header *header = (struct header *)(area + skipped);
    header->mapped = length;
    return header;
}

static struct header *from_heap(size_t bytes, bool zeroed) {
    if (!td_memory_reserve(bytes))
        return NULL;
    struct header *header = zeroed ? calloc(1, bytes) : malloc(bytes);
    if (header)
        header->mapped = 0;
    else
        td_memory_unreserve(bytes);
    return header;
}

static void *allocate(size_t bytes, bool zeroed) {
    if (bytes > limit + overdraft || (gate && !gate()))
        return NULL;
    bytes += sizeof(struct header);
    struct header *header = NULL;
    if (bytes < MAPPED_FROM)
        header = from_heap(bytes, zeroed);
    else if (zeroed || !(header = reuse_spare(bytes)))
        header = map(bytes);
    if (!header)
        return NULL;
    header->bytes = bytes;
    return header + 1;
}

void *td_alloc(size_t bytes) {
    return allocate(bytes, false);
}

void *td_calloc(size_t count, size_t size) {
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? NULL : allocate(bytes, true);
}

void *td_realloc(void *block, size_t bytes) {
    void *moved = td_alloc(bytes);
    if (moved && block) {
        const struct header *header = (struct header *)block - 1;
        memcpy(moved, block, MIN(bytes, header->bytes - sizeof *header));
        td_free(block);
    }
    return moved;
}

void td_free(void *block) {
    if (!block)
        return;
    struct header *header = (struct header *)block - 1;
    if (!header->mapped) {
        td_memory_unreserve(header->bytes);
        free(header);
    } else if (header->mapped > LARGEST_SPARE || !keep_spare(header)) {
        unmap(header);
    }
}

void td_memory_set_limit(size_t bytes) {
    limit = MIN(bytes, PTRDIFF_MAX / 4);
}

// By default malloc returns request-sized buffers to the system, and faults them in again. What it
// keeps instead is not counted.
void td_memory_tune(size_t busy_threads) {
    mallopt(M_ARENA_MAX, (int)busy_threads + 1);
    mallopt(M_MMAP_THRESHOLD, MAPPED_FROM);
    kept_by_malloc = (int)MIN(limit / 32 / busy_threads, 16 * MAPPED_FROM);
    mallopt(M_TRIM_THRESHOLD, kept_by_malloc);
}

void td_memory_watch_resident(void) {
    statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
}

size_t td_memory_resident(void) {
    return read_resident(true);
}

size_t td_memory_limit(void) {
    return limit;
}

size_t td_memory_used(void) {
    return (size_t)MAX(used + unsettled - (ptrdiff_t)spare_bytes, 0);
}

size_t td_memory_fragmented(void) {
    return fragmented;
}

void td_memory_set_overdraft(size_t bytes) {
    overdraft = bytes;
}

void td_memory_trim(void) {
    while (drop_spare(trims)) {
    }
    malloc_trim(0);
    measure_fragmentation();
    trims++;
}

// malloc_trim leaves the top of a thread's arena. Only freeing a block of 64 KiB in it lowers that.
void td_memory_follow_trim(void) {
    static pthread_mutex_t threshold_lock = PTHREAD_MUTEX_INITIALIZER;
    static _Thread_local uint64_t followed;
    if (followed == trims)
        return;
    followed = trims;
    void *volatile block = malloc(64 << 10);
    pthread_mutex_lock(&threshold_lock);
    mallopt(M_TRIM_THRESHOLD, 0);
    free(block);
    mallopt(M_TRIM_THRESHOLD, kept_by_malloc);
    pthread_mutex_unlock(&threshold_lock);
}

void td_memory_set_gate(bool (*allow)(void)) {
    gate = allow;
}
