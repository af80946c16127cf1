#include <signal.h>
#include <stdlib.h>

#include "core/kernels/isa.h"
#include "core/memory.h"
#include "server/http/http.h"
#include "server/log.h"
#include "server/watchdog.h"

enum { EXIT_USAGE = 2 };

// Meanwhile, logs stalls and gives back the memory that requests have finished with.
static void wait_for_stop(struct td_service *service, struct td_watchdog *watchdog) {
    // A busy server would only fault the memory in again.
    enum { BUSY_REQUESTS = 100, SECONDS_BETWEEN = 10, SECONDS_AFTER_USE = 3 };
    const char *stall = NULL;
    uint64_t requests = 0;
    for (uint64_t second = 1, used = 0; !td_watchdog_await_signal(watchdog); second++) {
        const char *earlier = stall;
        stall = service->stall;
        if (stall && !earlier)
            td_log(TD_ERROR, "stalled: %s", stall);
        const uint64_t recent = td_metrics_requests(service->metrics) - requests;
        requests += recent;
        used = recent ? second : used;
        if ((recent < BUSY_REQUESTS && second - used < SECONDS_AFTER_USE) ||
            second % SECONDS_BETWEEN == 0)
            td_memory_trim();
    }
}

static td_status recover(struct td_service *service, struct td_http *http, td_error *error) {
    const struct td_config *config = service->config;
    const struct td_storage_options options = {
        .directory = config->data_dir,
        .durability = (enum td_durability)config->durability,
        .snapshot_interval = config->snapshot_interval,
        .on_progress = td_http_notify,
        .context = http,
    };
    if (options.durability == TD_DURABILITY_NONE)
        return TD_OK;
    return td_storage_open(&options, service->store, &service->storage, error);
}

// HTTP comes up first, so that the probes answer during recovery.
static td_status serve(struct td_service *service, td_error *error) {
    struct td_http *http;
    TD_TRY(td_http_start(service, &http, error));
    struct td_watchdog *watchdog = NULL;
    td_status status = td_watchdog_start(service, http, &watchdog, error);
    if (status == TD_OK)
        status = recover(service, http, error);
    if (status == TD_OK) {
        service->phase = TD_SERVING;
        td_log(TD_INFO, "tensord %s is ready: durability %s, %zu threads, %s kernels, %zu MiB",
               TD_VERSION, td_durability_words[service->config->durability],
               service->config->threads, td_isa_name(), service->config->max_memory >> 20);
        printf("listening on %s\n", td_http_url(http));
        fflush(stdout);
        wait_for_stop(service, watchdog);
        td_log(TD_INFO, "stopping");
        service->phase = TD_DRAINING;
    }
    td_http_stop(http);
    if (service->storage)
        status = td_storage_close(service->storage, error);
    td_watchdog_stop(watchdog);
    td_http_destroy(http);
    return status;
}

static td_status run(const struct td_config *config, td_error *error) {
    td_memory_set_limit(config->max_memory);
    td_memory_tune(config->threads);
    td_memory_watch_resident();
    TD_TRY(td_isa_select(config->isa, error));
    if (config->check)
        return td_storage_check(config->data_dir, error);

    td_watchdog_block_signals();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct td_service service = {config, td_store_create(), td_metrics_create(config->threads)};
    td_reservations_set_reclaimer(td_store_reclaim, service.store);
    const td_status status = service.store && service.metrics
                                 ? serve(&service, error)
                                 : td_out_of_memory(error, sizeof service);
    td_metrics_destroy(service.metrics);
    td_store_destroy(service.store);
    return status;
}

int main(int argc, char **argv) {
    struct td_config config;
    td_error error;
    if (td_config_load(&config, argc, argv, &error) != TD_OK) {
        fprintf(stderr, "tensord: %s\nTry tensord --help.\n", error.message);
        return EXIT_USAGE;
    }
    if (config.help) {
        td_config_print_help(stdout);
    } else if (config.version) {
        puts("tensord " TD_VERSION);
    } else if (run(&config, &error) != TD_OK) {
        td_log(TD_ERROR, "%s", error.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
