#include "server/system.h"

#include <errno.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <uv.h>

#include "server/cgroup.h"

enum { LONGEST_TEXT = 1 << 20 };

size_t td_system_memory(void) {
    return (size_t)fmin((double)uv_get_total_memory(), td_cgroup_limits("").memory);
}

size_t td_system_cores(void) {
    cpu_set_t allowed;
    const int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return (size_t)fmin(count, ceil(td_cgroup_limits("").cores));
}

size_t td_system_open_files(void) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    const struct rlimit raised = {files.rlim_max, files.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : files.rlim_cur;
}

td_status td_system_read_text(const char *path, struct td_buffer *text, td_error *error) {
    char *room = td_buffer_reserve(text, LONGEST_TEXT + 1);
    if (!room)
        return td_out_of_memory(error, LONGEST_TEXT);
    FILE *file = fopen(path, "re");
    const size_t length = file ? fread(room, 1, LONGEST_TEXT, file) : 0;
    const int problem = !file || ferror(file) ? errno : length == LONGEST_TEXT ? EFBIG : 0;
    if (file)
        fclose(file);
    if (problem)
        return td_invalid(error, "cannot read %s: %s", path, strerror(problem));
    room[length] = '\0';
    if (strlen(room) < length)
        return td_invalid(error, "%s is not plain text: it may be UTF-16 or binary", path);
    const size_t skipped = strncmp(room, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    memmove(room, room + skipped, length - skipped + 1);
    text->length += length - skipped;
    return TD_OK;
}
