#include "server/system.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <uv.h>

enum { LONGEST_TEXT = 1 << 20 };

// A cgroup's limit: a number, or a quota and its period. Infinite if there is none.
static double read_limit(const char *group, const char *name) {
    char line[PATH_MAX + 64];
    snprintf(line, sizeof line, "/sys/fs/cgroup%s/%s", group, name);
    FILE *file = fopen(line, "re");
    if (!file)
        return INFINITY;
    if (!fgets(line, sizeof line, file))
        line[0] = '\0';
    fclose(file);
    char *rest;
    const double amount = strtod(line, &rest);
    const double period = strtod(rest, NULL);
    return amount > 0 ? amount / fmax(period, 1) : INFINITY;
}

// The lowest limit on this process's cgroup and those above it. libuv reads only version 1.
static double cgroup_limit(const char *name) {
    char line[PATH_MAX];
    char group[PATH_MAX] = "";
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file))
        sscanf(line, "0::%4095[^\n]", group);
    if (file)
        fclose(file);
    double lowest = read_limit(group, name);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        lowest = fmin(lowest, read_limit(group, name));
    }
    return lowest;
}

size_t td_system_memory(void) {
    const uint64_t constrained = uv_get_constrained_memory();
    const double most = fmin((double)uv_get_total_memory(), cgroup_limit("memory.max"));
    return (size_t)(constrained ? fmin(most, (double)constrained) : most);
}

size_t td_system_cores(void) {
    cpu_set_t allowed;
    const int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return (size_t)fmin(count, ceil(cgroup_limit("cpu.max")));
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
