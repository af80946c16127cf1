#include "server/lookout.h"

#include <sched.h>
#include <sys/param.h>
#include <uv.h>

// Time lost to a miss is owed INTEREST times over, and past MOST_DEBT there is no looking out.
enum { PATIENCE = 300000, INTEREST = 30, MOST_DEBT = 500000000 };

// Doubt grows while more than a third of the waits outlast the patience.
enum { MOST_DOUBT = 8 };

bool td_lookout_begin(struct td_lookout *lookout) {
    lookout->began = uv_hrtime();
    return lookout->doubt <= MOST_DOUBT / 2 && lookout->owes_until < lookout->began + MOST_DEBT;
}

void td_lookout_end(struct td_lookout *lookout) {
    const bool was_long = uv_hrtime() - lookout->began > PATIENCE;
    lookout->doubt = was_long ? MIN(lookout->doubt + 2, MOST_DOUBT) : MAX(lookout->doubt - 1, 0);
}

bool td_lookout_continue(struct td_lookout *lookout) {
    sched_yield();
    const uint64_t spent = uv_hrtime() - lookout->began;
    if (spent > PATIENCE)
        lookout->owes_until = MAX(lookout->owes_until, lookout->began) + INTEREST * spent;
    return spent <= PATIENCE;
}
