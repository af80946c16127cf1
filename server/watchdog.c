#include "server/watchdog.h"

#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>
#include <uv.h>

#include "core/memory.h"
#include "server/log.h"
#include "server/storage/file.h"
#include "server/thread.h"

// Unless it would lose data, a stop is cut off after this long without progress. It has to outlast
// the time that open requests get.
enum { STOP_SECONDS = 8, TICK_NANOSECONDS = 250000000 };

// A kind of work, and when it last moved or had nobody waiting for it.
struct progress {
    uint64_t count;
    double seen_at;
};

struct td_watchdog {
    struct td_service *service;
    struct td_http *http;
    struct td_thread thread;
    sem_t signalled;
    atomic_bool is_done;
    bool is_stopping;
    double worker_seconds; // at the last tick
    struct progress loops, log, requests, stop;
};

static sigset_t stop_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    return signals;
}

void td_watchdog_block_signals(void) {
    const sigset_t signals = stop_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

// Gives the seconds for which the work has been waited for without moving.
static double stalled_for(struct progress *progress, bool is_awaited, uint64_t count) {
    const double now = (double)uv_hrtime() / 1e9;
    if (!is_awaited || count != progress->count || progress->seen_at == 0)
        *progress = (struct progress){count, now};
    return now - progress->seen_at;
}

// Writing the line may be what is stalled, so an alarm ends the process if it does not return.
_Noreturn static void exit_now(int status, const char *reason) {
    alarm(1);
    td_log(status == EXIT_SUCCESS ? TD_INFO : TD_ERROR, "%s", reason);
    alarm(0);
    _exit(status);
}

static void check(struct td_watchdog *watchdog) {
    struct td_service *service = watchdog->service;
    const struct td_config *config = service->config;
    const struct td_http_activity http = td_http_activity(watchdog->http);
    // A request on a large table may compute for minutes. One that waits uses far less than this.
    const bool is_computing =
        http.worker_seconds - watchdog->worker_seconds > 0.05 * TICK_NANOSECONDS / 1e9;
    watchdog->worker_seconds = http.worker_seconds;
    const uint64_t finished = http.returns + td_file_calls_finished();

    if (watchdog->is_stopping) {
        const bool would_lose = config->durability == TD_DURABILITY_SNAPSHOT;
        const double limit = MAX(STOP_SECONDS, would_lose ? config->stall_timeout : 0);
        if (stalled_for(&watchdog->stop, !is_computing, finished) > limit)
            exit_now(EXIT_FAILURE, "the stop has stalled; exiting without a last snapshot");
        return;
    }
    // An idle loop turns only a few times a second.
    const double limit = MAX(config->stall_timeout, 1);
    const uint64_t syncs = service->storage ? td_storage_stats(service->storage).syncs : 0;
    const char *stall = NULL;
    if (stalled_for(&watchdog->requests, http.has_waiting && !is_computing, finished) > limit)
        stall = "requests are waiting, and none finishes";
    if (stalled_for(&watchdog->log, http.awaits_log, syncs) > limit)
        stall = "the log is not being written";
    if (stalled_for(&watchdog->loops, true, http.oldest_turn) > limit)
        stall = "an event loop is not turning";
    service->stall = stall;
}

// Recovery leaves the directory sound at every moment, so it need not finish.
static void take_signal(struct td_watchdog *watchdog) {
    if (watchdog->service->phase == TD_RECOVERING)
        exit_now(EXIT_SUCCESS, "stopping during recovery");
    watchdog->is_stopping = true;
    sem_post(&watchdog->signalled);
}

static void *watch(void *context) {
    struct td_watchdog *watchdog = context;
    const sigset_t signals = stop_signals();
    for (;;) {
        const int taken = sigtimedwait(&signals, NULL, &(struct timespec){0, TICK_NANOSECONDS});
        if (watchdog->is_done)
            return NULL;
        if (taken > 0)
            take_signal(watchdog);
        if (watchdog->service->phase != TD_RECOVERING)
            check(watchdog);
    }
}

td_status td_watchdog_start(struct td_service *service, struct td_http *http,
                            struct td_watchdog **watchdog, td_error *error) {
    struct td_watchdog *created = td_calloc(1, sizeof *created);
    if (!created)
        return td_out_of_memory(error, sizeof *created);
    created->service = service;
    created->http = http;
    sem_init(&created->signalled, 0, 0);
    const td_status status =
        td_thread_start(&created->thread, "td-watchdog", watch, created, error);
    if (status == TD_OK)
        *watchdog = created;
    else
        td_watchdog_stop(created);
    return status;
}

void td_watchdog_stop(struct td_watchdog *watchdog) {
    if (!watchdog)
        return;
    watchdog->is_done = true;
    if (watchdog->thread.is_running)
        pthread_kill(watchdog->thread.handle, SIGINT); // ends its wait
    td_thread_join(&watchdog->thread);
    sem_destroy(&watchdog->signalled);
    td_free(watchdog);
}

bool td_watchdog_await_signal(struct td_watchdog *watchdog) {
    struct timespec deadline;
    timespec_get(&deadline, TIME_UTC);
    deadline.tv_sec++;
    return sem_timedwait(&watchdog->signalled, &deadline) == 0;
}
