#include "server/workers.h"

#include <time.h>
#include <utlist.h>

#include "core/memory.h"
#include "server/thread.h"

struct td_workers {
    const char *name;
    size_t most;
    pthread_mutex_t mutex; // guards the rest
    pthread_cond_t called;
    struct td_job *jobs;
    size_t idle;
    bool is_calling; // a thread was woken or started, and has yet to look for a job
    bool is_stopping;
    size_t count;
    struct td_thread threads[];
};

static void *work(void *context);

static td_status start_thread(struct td_workers *workers, td_error *error) {
    TD_TRY(td_thread_start(&workers->threads[workers->count], workers->name, work, workers, error));
    workers->count++;
    workers->is_calling = true;
    return TD_OK;
}

// One thread is called at a time, and calls the next if jobs are left. A burst of short jobs
// therefore wakes few threads, and no job waits behind a long one.
static void call_thread(struct td_workers *workers) {
    if (!workers->jobs || workers->is_calling || workers->is_stopping)
        return;
    if (workers->idle > 0) {
        workers->is_calling = true;
        pthread_cond_signal(&workers->called);
        return;
    }
    td_error ignored; // the threads that there are will get to the job
    if (workers->count < workers->most)
        start_thread(workers, &ignored);
}

static void *work(void *context) {
    struct td_workers *workers = context;
    pthread_mutex_lock(&workers->mutex);
    workers->is_calling = false;
    while (workers->jobs || !workers->is_stopping) {
        struct td_job *job = workers->jobs;
        if (!job) {
            workers->idle++;
            pthread_cond_wait(&workers->called, &workers->mutex);
            workers->idle--;
            workers->is_calling = false;
            continue;
        }
        DL_DELETE(workers->jobs, job);
        call_thread(workers);
        pthread_mutex_unlock(&workers->mutex);
        job->run(job);
        pthread_mutex_lock(&workers->mutex);
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

void td_workers_submit(struct td_workers *workers, struct td_job *job) {
    pthread_mutex_lock(&workers->mutex);
    DL_APPEND(workers->jobs, job);
    call_thread(workers);
    pthread_mutex_unlock(&workers->mutex);
}

double td_workers_cpu_seconds(struct td_workers *workers) {
    pthread_mutex_lock(&workers->mutex);
    const size_t count = workers->count;
    pthread_mutex_unlock(&workers->mutex);
    double seconds = 0;
    for (size_t i = 0; i < count; i++) {
        clockid_t clock;
        struct timespec used;
        if (pthread_getcpuclockid(workers->threads[i].handle, &clock) == 0 &&
            clock_gettime(clock, &used) == 0)
            seconds += (double)used.tv_sec + (double)used.tv_nsec / 1e9;
    }
    return seconds;
}

td_status td_workers_create(const char *name, size_t most, struct td_workers **workers,
                            td_error *error) {
    const size_t bytes = sizeof **workers + most * sizeof(struct td_thread);
    struct td_workers *created = td_calloc(1, bytes);
    if (!created)
        return td_out_of_memory(error, bytes);
    *created = (struct td_workers){name, most, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    pthread_mutex_lock(&created->mutex);
    const td_status status = start_thread(created, error);
    pthread_mutex_unlock(&created->mutex);
    if (status == TD_OK)
        *workers = created;
    else
        td_workers_destroy(created);
    return status;
}

void td_workers_destroy(struct td_workers *workers) {
    if (!workers)
        return;
    pthread_mutex_lock(&workers->mutex);
    workers->is_stopping = true;
    pthread_cond_broadcast(&workers->called);
    pthread_mutex_unlock(&workers->mutex);
    for (size_t i = 0; i < workers->count; i++)
        td_thread_join(&workers->threads[i]);
    pthread_cond_destroy(&workers->called);
    pthread_mutex_destroy(&workers->mutex);
    td_free(workers);
}
