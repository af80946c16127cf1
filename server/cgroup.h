// The limits that control groups, of version 1 or 2, put on this process.
#pragma once

// Each is infinite if nothing limits it.
struct td_cgroup_limits {
    double memory; // in bytes
    double cores;
};

// The lowest limits on the process's own groups, and on those above them as far as they are
// visible. `root` is put before every path: it is "" except in tests.
struct td_cgroup_limits td_cgroup_limits(const char *root);
