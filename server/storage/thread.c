#include "server/storage/thread.h"

#include "server/storage/file.h"

td_status td_thread_start(struct td_thread *thread, const char *name, void *(*run)(void *context),
                          void *context, td_error *error) {
    const int failure = pthread_create(&thread->handle, NULL, run, context);
    TD_TRY(td_io_check(-failure, "start the thread", name, error));
    thread->is_running = true;
    pthread_setname_np(thread->handle, name);
    return TD_OK;
}

void td_thread_join(struct td_thread *thread) {
    if (thread->is_running)
        pthread_join(thread->handle, NULL);
    thread->is_running = false;
}
