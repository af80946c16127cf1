// Waking a sleeping core takes longer than serving a small request, so a thread that has just
// finished some work first polls for more, giving way to anything else that can run. With slow
// clients or busy cores that misses. So it polls only while recent waits were short, and misses may
// take only a thirtieth of the time.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A zeroed lookout is ready for use. Times are in nanoseconds.
struct td_lookout {
    uint64_t began;
    uint64_t owes_until;
    int doubt;
};

// These two go around each wait. The first says whether to poll at all.
bool td_lookout_begin(struct td_lookout *lookout);
void td_lookout_end(struct td_lookout *lookout);

// After a poll that found nothing: yields, and says whether to poll again.
bool td_lookout_continue(struct td_lookout *lookout);
