// ETags, and the conditions If-Match and If-None-Match.
#include "server/store/transaction.h"

// The variable that a condition and ETag speak of: the first that the first call writes or gets.
static const struct td_variable *tagged_variable(const struct td_transaction *transaction) {
    const struct td_step *step = transaction->steps;
    if (transaction->request->is_batch || transaction->request->count == 0 || step->recalled)
        return NULL;
    const bool own = step->call->op == &td_op_get || td_call_writes(step->call, 0);
    const struct td_hold *hold = own ? step->holds[0] : step->target;
    return hold ? hold->variable : NULL;
}

static void format_etag(const struct td_store *store, const struct td_variable *variable,
                        char etag[TD_ETAG_SIZE]) {
    const uint64_t words[] = {store->epoch, variable->state.stamp};
    *etag++ = '"';
    for (int digit = 0; digit < 32; digit++)
        *etag++ = "0123456789abcdef"[words[digit / 16] >> (60 - digit % 16 * 4) & 15];
    memcpy(etag, "\"", 2);
}

td_status td_etag_check(const struct td_transaction *transaction) {
    const char *wanted = transaction->request->if_match;
    const char *unwanted = transaction->request->if_none_match;
    td_error *error = transaction->error;
    if ((!wanted && !unwanted) || transaction->claim.is_repeat)
        return TD_OK;
    const struct td_variable *variable = tagged_variable(transaction);
    if (!variable)
        return td_invalid(error, "%s needs a variable's own route, or a single op that changes one",
                          wanted ? "If-Match" : "If-None-Match");
    if (!td_value_exists(variable->value))
        return !wanted ? TD_OK
                       : td_fail(error, TD_FAILED_PRECONDITION,
                                 "If-Match is %.80s, but there is no variable \"%s\"", wanted,
                                 variable->name);
    char etag[TD_ETAG_SIZE];
    format_etag(transaction->store, variable, etag);
    if (wanted && !td_etag_is_listed(wanted, etag, false))
        return td_fail(error, TD_FAILED_PRECONDITION,
                       "If-Match is %.80s, but the ETag of \"%s\" is %s", wanted, variable->name,
                       etag);
    if (unwanted && td_etag_is_listed(unwanted, etag, true))
        return td_fail(error, TD_FAILED_PRECONDITION,
                       "If-None-Match is %.80s, but \"%s\" exists, with the ETag %s", unwanted,
                       variable->name, etag);
    return TD_OK;
}

void td_etag_report(const struct td_transaction *transaction) {
    const struct td_variable *variable = tagged_variable(transaction);
    if (variable && td_value_exists(variable->value))
        format_etag(transaction->store, variable, transaction->results->etag);
}
