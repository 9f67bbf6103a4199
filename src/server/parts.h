/* Parts of an answer that several protocols write alike. */
#ifndef QUERN_SERVER_PARTS_H
#define QUERN_SERVER_PARTS_H

#include "server/generation.h"

#define BUILD_NAME "build-quern-" QUERN_VERSION

/* Each writes a field of the object that is open. */

/* The choice's text of one kind that no stream event has carried yet. */
void put_joined(struct generation *generation, const char *key, const struct reply_choice *choice,
                enum quern_part_kind kind);
/* The tokens since the last call, with their log-probabilities and alternatives. */
void put_logprobs(struct generation *generation, const char *key, struct reply_choice *choice);
/* OpenAI's. */
void put_finish_reason(struct generation *generation, const struct reply_choice *choice);
/* llama.cpp's. */
void put_timings(struct generation *generation, const struct reply_choice *choice);
void put_progress(struct generation *generation, const struct reply_choice *choice);
/* The prompt as the model saw it, control tokens and all. */
void put_seen_prompt(struct generation *generation, const struct reply_choice *choice);

/* Opens an answer of chat completions or completions, or a chunk of one, up to its choices. */
void open_completion(struct generation *generation, const char *prefix, const char *object);
/* Closes a chunk's choices, and the chunk. */
void close_chunk(struct generation *generation, const struct reply_choice *choice);
/* Closes the choices, adds the usage and the timings, and closes the object. */
void close_completion(struct generation *generation);
/* Writes the end or the failure of such a stream. */
void end_completion_stream(struct generation *generation, const char *prefix, const char *object);

#endif
