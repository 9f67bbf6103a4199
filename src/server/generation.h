/* A request for text, in the one form that all protocols share. Its replies gather here as they
 * come. A protocol writes either each stream event of that or the whole, so the two cannot differ.
 */
#ifndef QUERN_SERVER_GENERATION_H
#define QUERN_SERVER_GENERATION_H

#include "server/prompts.h"

/* Mistral's templates want a call's id to be nine letters or digits. */
enum { CALL_ID_LENGTH = 9, ID_LENGTH = 24 };

/* A run of content or of reasoning, or a tool call with its arguments as the text. */
struct reply_block {
    enum quern_part_kind kind;
    char *name; /* NULL unless it is a call */
    char id[CALL_ID_LENGTH + 1];
    struct buffer text;
    size_t sent;
};

/* The two arguments of %.*s. */
#define BLOCK_TEXT(block) (int)(block)->text.size, (block)->text.data
#define NEW_TEXT(block)                                                                            \
    (int)((block)->text.size - (block)->sent), (block)->text.data + (block)->sent

enum ending { ENDING_NONE, ENDING_TURN, ENDING_CALLS, ENDING_STOP, ENDING_LIMIT };

struct reply_choice {
    size_t index;
    const quern_prompt *prompt;
    quern_job *job;
    quern_reply *reply;
    struct reply_block *blocks;
    size_t block_count, block_capacity, calls;
    /* Each token is followed by its alternatives. Those of a scored prompt come first. */
    quern_choice *tokens;
    size_t token_count, token_capacity, tokens_sent;
    size_t text_offset; /* for the protocol's use */
    size_t generated, reasoned, cached, evaluated;
    size_t forgotten; /* tokens that shifts have taken out of the context */
    int32_t slot;     /* from 0 */
    quern_draft_counts draft_counts, earlier_drafts; /* in all, and before the last shift */
    double start, first_token, latest;
    size_t indent; /* of the line so far, or SIZE_MAX once something else has come */
    bool has_new_line;
    bool is_cut_short; /* by the limits on lines */
    bool is_truncated; /* the context was too small */
    enum ending ending;
};

enum stream_event {
    STREAM_START,
    STREAM_BLOCK_START, /* these three are about the choice's last block */
    STREAM_BLOCK_TEXT,
    STREAM_BLOCK_END,
    STREAM_CHOICE_END,
    STREAM_END,
    STREAM_FAILURE
};

struct generation;

struct protocol {
    /* Fills in the prompts, and what only this protocol can ask for. */
    void (*read)(struct generation *generation);
    void (*write_whole)(struct generation *generation);
    /* A stream event that is about no choice gets the first. */
    void (*write_event)(struct generation *generation, enum stream_event event,
                        struct reply_choice *choice);
    /* An event that changes nothing, since some clients time out on comments. NULL for a comment.
     */
    void (*write_ping)(struct generation *generation);
    /* An event that holds put_progress, if the protocol has one. */
    void (*write_progress)(struct generation *generation, struct reply_choice *choice);
    const char *stream_type; /* NULL for server-sent events */
};

struct generation {
    struct exchange *exchange;
    struct json_writer *out;
    const struct protocol *protocol;
    char id[ID_LENGTH + 1];
    size_t created;

    struct prompts prompts;
    size_t copies; /* choices for each prompt */
    quern_request request;
    quern_adapter *adapter;
    quern_reply_options reply;
    struct json_writer biases, tools, schema;
    const char *stops[MAX_STOPS];
    quern_token stop_tokens[MAX_STOPS];
    json_object *tool_origins; /* by function name: the "name", "namespace" and "is_custom" */
    bool is_streamed, echoes, wants_usage, wants_timings, wants_tokens;
    bool drops_input; /* to make a prompt fit */
    /* A shift of the context keeps so many first tokens, and forgets so many, or else half. */
    bool may_shift;
    int32_t kept_tokens, forgotten_tokens;
    /* For editors: a line that is indented less ends the reply, as does any line after so long. */
    int32_t min_indent;
    double max_seconds;
    uint64_t unspent_bytes; /* admitted for the replies */

    struct reply_choice *choices;
    size_t choice_count, started, ended;
    size_t events_sent; /* for the protocol's use */
    size_t own_items;   /* of a response's "input", which follow those of its stored history */
    bool is_stored;     /* whether a response is to be, and at its end whether it was */
    double last_write;
    bool is_over;
};

/* Answers the request, or else starts it and leaves it in exchange->stream. */
void generate(struct exchange *exchange, const struct protocol *protocol);
/* Only reads the request. NULL if it is refused. */
struct generation *generation_read(struct exchange *exchange, const struct protocol *protocol);
/* Reads the request, and answers with the length of its prompt. */
void count_input_tokens(struct exchange *exchange, const struct protocol *protocol);
void generation_free(struct generation *generation);

/* Reads the sampling settings, stop strings and other fields that are alike in all protocols. */
void read_settings(struct generation *generation);
void read_sampling(struct generation *generation);
/* The settings as members of an object, under llama.cpp's names. */
void put_sampling(struct json_writer *out, const quern_sampler_options *sampling);
/* Reads the request's grammar or schema, in each server's spelling. */
void read_constraints(struct generation *generation);
/* Reads `format` as OpenAI's response_format, or as its flat form. It may be NULL. */
void read_format(struct generation *generation, json_object *format);
/* Asks for log-probabilities if the field is there, with that many alternatives. */
void read_alternatives(struct generation *generation, const char *key);

bool can_infill(const quern_tokenizer *tokenizer);
/* Makes the prompt that has the model write what comes between two JSON strings. */
void read_infill(struct generation *generation, json_object *prefix, json_object *suffix);

static inline struct reply_block *last_block(const struct reply_choice *choice) {
    return choice->block_count ? &choice->blocks[choice->block_count - 1] : NULL;
}

static inline const quern_choice *token_at(const struct generation *generation,
                                           const struct reply_choice *choice, size_t index) {
    return choice->tokens + index * (size_t)(1 + generation->request.alternatives);
}

#endif
