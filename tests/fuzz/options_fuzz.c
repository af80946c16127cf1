// An input is a command line, one argument to a line.
#include "core/arena.h"
#include "server/config.h"
#include "support/fuzz.h"

enum { MAX_ARGUMENTS = 32 };

void fuzz_one(const char *text, size_t length) {
    struct td_arena arena = {0};
    struct td_config config;
    char *arguments[MAX_ARGUMENTS + 1] = {(char[]){"tensord"}};
    int count = 1;
    for (char *rest = td_arena_copy(&arena, text, length); rest && count < MAX_ARGUMENTS;)
        arguments[count++] = strsep(&rest, "\n");
    if (accepted(td_config_load(&config, count, arguments, &error))) {
        require(*config.listen && *config.data_dir && td_durability_words[config.durability]);
        require(config.threads > 0 && config.max_connections > 0);
        require(config.max_body > 0 && config.max_result > 0 && config.max_memory >= 16 << 20);
        require(config.timeout > 0 && config.snapshot_interval > 0);
    }
    td_arena_fini(&arena);
}

void fuzz_seeds(fuzz_seed_taker *add) {
    ADD_SEED(add, "--listen\n[::1]:0\n--durability=snapshot\n--snapshot-interval\n0.5s\n--check");
    ADD_SEED(add, "--max-memory=1.5GiB\n--max-body\n64k\n--max-result=1e9\n--max-connections=8");
    ADD_SEED(add,
             "--tls-cert=c\n--tls-key=k\n--token-file=t\n--no-auth\n--access-log\n--threads=2");
    ADD_SEED(add, "--data-dir=d\n--timeout=5\n--isa=avx2\n--help\n--verison");
}
