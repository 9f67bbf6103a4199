/* Checks that a model's saved state continues with the same bits. */
#ifndef QUERN_TOOLS_STATE_CHECK_H
#define QUERN_TOOLS_STATE_CHECK_H

#include "quern.h"

struct state_check {
    size_t saved_tokens, continued_tokens;
};

/* Saves a sequence to `path`, restores it in another context, and compares every logit of both
 * as they go on. A difference is a failure. */
bool check_saved_state(quern_model *model, const quern_context_options *options, const char *path,
                       struct state_check *result, quern_error *error);

#endif
