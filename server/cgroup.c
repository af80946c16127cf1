// /proc/self/cgroup names the process's group in each hierarchy, and /proc/self/mountinfo says
// which group of a hierarchy is mounted where. libuv reads too little of either to be of use.
#include "server/cgroup.h"

#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct mount {
    const char *group; // the one that is at `place`
    const char *place;
    const char *type;
    const char *options; // which name the controllers, in version 1
};

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < PATH_MAX ? fopen(path, "re") : NULL;
}

// Reads the line that starts with `key`: a number, or a quota and its period. Infinite if there is
// no such line, or if it has "max" or -1.
static double read_limit(const char *folder, const char *name, const char *key) {
    FILE *file = open_in(folder, name);
    double limit = INFINITY;
    if (!file)
        return limit;
    for (char line[128]; isinf(limit) && fgets(line, sizeof line, file);) {
        char *rest;
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        const double amount = strtod(line + strlen(key), &rest);
        limit = amount > 0 ? amount / fmax(strtod(rest, NULL), 1) : INFINITY;
    }
    fclose(file);
    return limit;
}

// A group has only the files of its own version and controllers.
static void read_group(const char *folder, struct td_cgroup_limits *limits) {
    static const char *const memory_files[][2] = {
        {"memory.max", ""},
        {"memory.high", ""}, // past it the kernel slows the process to a crawl
        {"memory.limit_in_bytes", ""},
        {"memory.stat", "hierarchical_memory_limit "}, // covers groups that are not visible
    };
    for (size_t i = 0; i < sizeof memory_files / sizeof *memory_files; i++)
        limits->memory =
            fmin(limits->memory, read_limit(folder, memory_files[i][0], memory_files[i][1]));
    limits->cores = fmin(limits->cores, read_limit(folder, "cpu.max", ""));
    const double period = read_limit(folder, "cpu.cfs_period_us", "");
    if (!isinf(period))
        limits->cores = fmin(limits->cores, read_limit(folder, "cpu.cfs_quota_us", "") / period);
}

// The kernel writes a space, tab, newline or backslash in a path as \040 and the like.
static const char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        const bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to =
            (char)(is_escape ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + from[3] - '0' : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return path;
}

// Gives the field at `index` of a line, and moves past it. NULL if there are too few.
static char *take_field(char **line, int index) {
    while (index-- > 0)
        strsep(line, " ");
    return strsep(line, " \n");
}

// A line is: id parent device group place flags [tags...] - type source options
static bool parse_mount(char *line, struct mount *mount) {
    char *rest = strstr(line, " - ");
    char *group = take_field(&line, 3), *place = take_field(&line, 0);
    if (!rest || !place || !line || line > rest)
        return false;
    mount->type = take_field(&rest, 2);
    mount->options = take_field(&rest, 1);
    mount->group = unescape(group);
    mount->place = unescape(place);
    return mount->options != NULL;
}

// Whether the first word of `words` is in `list`. Commas separate the words of both.
static bool has_first_word(const char *list, const char *words) {
    const size_t length = strcspn(words, ",");
    for (; *list; list += strcspn(list, ","), list += *list == ',') {
        if (strcspn(list, ",") == length && strncmp(list, words, length) == 0)
            return true;
    }
    return false;
}

// The hierarchy of version 2 is the one that lists no controllers.
static bool shows_hierarchy(const struct mount *mount, const char *controllers) {
    if (!*controllers)
        return strcmp(mount->type, "cgroup2") == 0;
    return strcmp(mount->type, "cgroup") == 0 && has_first_word(mount->options, controllers);
}

// Reads the group in `folder` and each above it, up to the one whose path has `top` bytes.
static void read_ancestry(char *folder, size_t top, struct td_cgroup_limits *limits) {
    for (char *end = strchr(folder, '\0'); end; end = strrchr(folder + top, '/')) {
        *end = '\0';
        read_group(folder, limits);
    }
}

static bool holds_this_process(const char *folder) {
    FILE *file = open_in(folder, "cgroup.procs");
    bool found = false;
    if (!file)
        return false;
    for (char line[32]; !found && fgets(line, sizeof line, file);)
        found = strtol(line, NULL, 10) == getpid();
    fclose(file);
    return found;
}

// How many levels a path climbs above the root of the process's cgroup namespace.
static int levels_up(const char *path) {
    int levels = 0;
    for (; strncmp(path, "/..", 3) == 0 && (!path[3] || path[3] == '/'); path += 3)
        levels++;
    return levels;
}

// A mount from before the namespace was made starts some levels above it. The kernel does not name
// the groups in between, so each group at that depth is tried.
static void search_below(const char *top, int levels, const char *group,
                         struct td_cgroup_limits *limits) {
    char pattern[PATH_MAX], folder[PATH_MAX];
    size_t length = (size_t)snprintf(pattern, sizeof pattern, "%s", top);
    for (; levels > 0 && length < PATH_MAX; levels--)
        length += (size_t)snprintf(pattern + length, sizeof pattern - length, "/*");
    glob_t found = {0};
    glob(pattern, GLOB_ONLYDIR | GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (snprintf(folder, sizeof folder, "%s%s", found.gl_pathv[i], group) < PATH_MAX &&
            holds_this_process(folder))
            read_ancestry(folder, strlen(top), limits);
    }
    globfree(&found);
}

// Reads `group` and those above it, if the mount shows it.
static void read_in_mount(const char *root, const struct mount *mount, const char *group,
                          struct td_cgroup_limits *limits) {
    char folder[PATH_MAX];
    const size_t top = (size_t)snprintf(folder, sizeof folder, "%s%s", root, mount->place);
    const size_t shared = strcmp(mount->group, "/") == 0 ? 0 : strlen(mount->group);
    if (top + strlen(group) >= PATH_MAX)
        return;
    if (strncmp(group, mount->group, shared) == 0 && (!group[shared] || group[shared] == '/') &&
        levels_up(group + shared) == 0) {
        snprintf(folder + top, sizeof folder - top, "%s", group + shared);
        read_ancestry(folder, top, limits);
    } else if (levels_up(mount->group) > 0 && levels_up(group) == 0) {
        search_below(folder, levels_up(mount->group), group, limits);
    }
}

// Each line of the file is: id:controllers:group
static void read_mount(const char *root, const struct mount *mount,
                       struct td_cgroup_limits *limits) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return;
    for (char line[2 * PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && shows_hierarchy(mount, controllers))
            read_in_mount(root, mount, group, limits);
    }
    fclose(file);
}

struct td_cgroup_limits td_cgroup_limits(const char *root) {
    struct td_cgroup_limits limits = {INFINITY, INFINITY};
    FILE *file = open_in(root, "proc/self/mountinfo");
    if (!file)
        return limits;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        struct mount mount;
        if (parse_mount(line, &mount) && strncmp(mount.type, "cgroup", strlen("cgroup")) == 0)
            read_mount(root, &mount, &limits);
    }
    free(line);
    fclose(file);
    return limits;
}
