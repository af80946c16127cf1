#include <stdlib.h>

#include "support/suite.h"

td_error error;

int main(int argc, char **argv) {
    (void)argc;
    TCase *tests = tcase_create("tests");
    tcase_set_timeout(tests, 300); // only to end a hang, even under a sanitizer
    add_tests(tests);
    Suite *suite = suite_create(basename(argv[0]));
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
