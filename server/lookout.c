#include "server/lookout.h"

#include <sched.h>
#include <sys/param.h>
#include <uv.h>

// Time lost to a miss is owed INTEREST times over, and past MOST_DEBT there is no looking out.
enum { PATIENCE = 300000, INTEREST = 30, MOST_DEBT = 500000000 };

bool td_lookout_begin(struct td_lookout *lookout) {
    lookout->began = uv_hrtime();
    return lookout->owes_until < lookout->began + MOST_DEBT;
}

bool td_lookout_continue(struct td_lookout *lookout) {
    sched_yield();
    const uint64_t spent = uv_hrtime() - lookout->began;
    if (spent > PATIENCE)
        lookout->owes_until = MAX(lookout->owes_until, lookout->began) + INTEREST * spent;
    return spent <= PATIENCE;
}
