// A tensor as it was at one moment, while ops go on writing it in place. Snapshots, downloads and
// the rollback of a batch all use this.
//
// Before a write, each open view saves the cache lines that the write will cover, unless it has
// them or has read past them. So a reader needs no lock on the variable: no writer touches the
// lines that it takes from the tensor.
#pragma once

#include "proto/result.h"

struct td_view;

// What a view is for, which decides what happens when there is no room to save a line.
enum td_view_kind {
    TD_VIEW_DOWNLOAD, // the view is dropped, and reading it fails
    TD_VIEW_SNAPSHOT, // downloads are dropped, and then the write waits until more has been read
    TD_VIEW_UNDO,     // the write fails, as it does for any other memory that its request needs
};

// Adds a view to `*views`, the list that the tensor's writers go through. Nothing else may be using
// the list. A write that has gone through it already must finish before the view is read. NULL
// when out of memory.
struct td_view *td_view_open(struct td_view **views, struct td_tensor *tensor,
                             enum td_view_kind kind);

// Reads or closes the view, on any thread, without a lock.
struct td_source *td_view_source(struct td_view *view);

// Puts the saved lines back into the tensor. The view must not have been read.
void td_view_restore(struct td_view *view);

// Saves what the frame's op will overwrite in `tensor`. Needs the variable's write lock. Unless
// `may_block`, it gives TD_WOULD_BLOCK rather than make room.
TD_MUST_CHECK td_status td_views_preserve(struct td_view **views, const struct td_tensor *tensor,
                                          const struct td_frame *frame, bool may_block,
                                          td_error *error);

// Empties the list when its variable has let go of the tensor. Open views live on until closed,
// and the whole tensor then counts as a past state.
void td_views_abandon(struct td_view **views);

// Drops the download that keeps the most memory. Returns false if none keeps any.
bool td_views_drop_download(void);
