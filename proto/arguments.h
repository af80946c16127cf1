// An op's arguments, read from the fields of a message's object.
#pragma once

#include "proto/message.h"

// Refuses any field but the op's parameters from `first` on, and `others`, which ends with NULL.
TD_MUST_CHECK td_status td_arguments_check_fields(struct td_message *message,
                                                  const struct td_place *place,
                                                  const struct td_op *op, int first,
                                                  const char *const *others);

// Unless it `takes_names`, as an initializer does not, a string is a non-finite number.
TD_MUST_CHECK td_status td_arguments_read(struct td_message *message, const struct td_place *parent,
                                          const struct td_param *param, bool takes_names,
                                          struct td_operand *operand);
