// What assignments, scatters and optimizers all do: apply a rule to some rows of the op's
// variables, which are its first arguments.
#pragma once

#include "core/ops/selection.h"

struct td_update_plan {
    struct td_selection selection;
    const struct td_rule *rule; // NULL overwrites
    int input; // the argument with a row for each selected one, or a scalar for all
};

extern const struct td_rule td_rule_add, td_rule_subtract;

// Ends an op's `check`. The rule's constants will be the op's scalars and flags, in order, and
// then whether the op is sparse.
TD_MUST_CHECK td_status td_update_prepare(struct td_frame *frame, const struct td_update_plan *plan,
                                          td_error *error);

void td_update_touch(const struct td_frame *frame, td_range_visitor *visit, void *context);
void td_update_run(const struct td_frame *frame);
