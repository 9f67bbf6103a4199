/* The prompts from which a model writes its own calibration text. */
#ifndef QUERN_TOOLS_CALIBRATION_TEXT_PROMPTS_H
#define QUERN_TOOLS_CALIBRATION_TEXT_PROMPTS_H

#include <stddef.h>

struct calibration_prompt {
    const char *opening; /* of a plain document; NULL for a conversation */
    /* A conversation's, as in quern_conversation. */
    const char *messages, *tools;
};

/* The kinds are interleaved, so that any run of a dozen is varied. */
extern const struct calibration_prompt calibration_prompts[];
extern const size_t calibration_prompt_count;

#endif
