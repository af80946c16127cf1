// A request that waits in a queue, for locks or for memory. It blocks no thread meanwhile.
#pragma once

struct td_waiter {
    // Called once, on the thread that ended the wait. It should only pass the request on.
    void (*wake)(struct td_waiter *waiter);
};
