// Stands in for libFuzzer: runs the target once on each of its seeds.
#include "support/fuzz.h"

static void run_seed(const char *text, size_t length) {
    LLVMFuzzerTestOneInput((const uint8_t *)text, length);
}

int main(int argc, char **argv) {
    LLVMFuzzerInitialize(&argc, &argv);
    fuzz_seeds(run_seed);
    return 0;
}
