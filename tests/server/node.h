// A store with its storage on a fake file system, and requests to send it.
#pragma once

#include "server/storage/storage.h"
#include "support/fake_fs.h"
#include "support/suite.h"

struct node {
    struct td_store *store;
    struct td_storage *storage;
};

// Keeps the thousands of lines that recoveries log out of the tests' output.
void silence_log(void);

// The node is zeroed after a failure.
td_status node_start(struct node *node, struct fake_fs *fs, enum td_durability durability,
                     td_error *problem);
td_status node_stop(struct node *node, td_error *problem);

// Ends the node as the death of its process would: nothing more reaches the file system.
void node_kill(struct node *node, struct fake_fs *fs);

// Changes with any variable's name, version, type or data.
uint64_t digest_of(struct td_store *store);

// A change, in one of four forms.
struct change {
    const char *ops;  // a batch's JSON, with ' for "
    const char *name; // or else a variable: to PUT with `body`, or `bytes` of noise, or to delete
    const char *body;
    size_t bytes;
};

// Makes an empty request, under one key with this sequence unless that is 0.
void build_request(struct td_request *request, struct change change, uint64_t sequence);

struct outcome {
    td_status status;
    uint64_t position;
    bool replayed;
};

// Runs and finishes the request, without waiting for the disk.
struct outcome submit(struct td_store *store, struct td_request *request, td_error *problem);
struct outcome submit_change(struct td_store *store, struct change change, uint64_t sequence,
                             td_error *problem);

// Makes the change and waits for the disk.
td_status make_change(struct td_store *store, struct change change, uint64_t sequence,
                      td_error *problem);
