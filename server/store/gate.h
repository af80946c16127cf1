// Lets one thread stop a kind of short work in all others for a moment, to see the store between
// two such pieces of work. Any number of threads may be inside an open gate.
#pragma once

#include <pthread.h>
#include <stdbool.h>

struct td_gate {
    pthread_rwlock_t lock;
    // Only one thread at a time tries to close it, so those who wait get in between two closings.
    pthread_mutex_t closing;
};

void td_gate_init(struct td_gate *gate);
void td_gate_fini(struct td_gate *gate);

// Returns false if the gate is closed and `may_block` is not set.
bool td_gate_enter(struct td_gate *gate, bool may_block);
void td_gate_leave(struct td_gate *gate);

// Returns once nobody is inside. While it waits for a thread that stays inside for long, others
// can still enter most of the time.
void td_gate_close(struct td_gate *gate);
void td_gate_open(struct td_gate *gate);
