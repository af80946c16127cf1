// Check's assertions on calls and their results.
#pragma once

#include "call.h"
#include "support/suite.h"

// Floats may differ by a millionth. Takes the reference to `expected`.
void assert_tensor(const struct td_tensor *tensor, struct td_tensor *expected);

// These run the call and finish it.
void assert_gives(struct call *call, struct td_tensor *expected);
void assert_refuses(struct call *call, const char *words);
