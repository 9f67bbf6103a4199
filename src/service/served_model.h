/* A model that is ready to generate, for `quern run` and `quern serve`. */
#ifndef QUERN_SERVICE_SERVED_MODEL_H
#define QUERN_SERVICE_SERVED_MODEL_H

#include "engine/scheduler/scheduler.h"
#include "os/thread.h"
#include "quern_reply.h"
#include "quern_scheduler.h"
#include "service/adapter_list.h"
#include "service/model_memory.h"

struct last_scrape {
    os_mutex lock;
    quern_scheduler_status status;
};

/* What a request gets where it does not choose. All that it points to is the served model's. */
struct generation_defaults {
    quern_sampler_options sampling; /* whose seed may ask for a random one */
    int32_t max_tokens;             /* negative for no limit */
    char *template;                 /* for quern_chat_new; may be NULL */
    char *system;                   /* the system message of a chat that has none; may be NULL */
    char *variables;                /* for that template, as a JSON object */
    quern_reply_options reply; /* the stop strings, the grammar, and what becomes of reasoning */
    bool stops_thinking;       /* even if the template cannot */
};

/* Start from {0}, or from its host, and close it even after a failure. Its opener sets the fields
 * from `defaults` to `chat`. While it sleeps it has no models, contexts or scheduler. */
struct served_model {
    struct model_host *host; /* only while it is opened; NULL outside a server */
    uint64_t fixed_bytes;    /* all but its caches, if it has a host */
    const char *source;
    char *file; /* that a name on the hub led to, or NULL */
    quern_model *model, *draft_model;
    quern_context *context;
    quern_draft_options draft; /* with the draft model's context */
    const quern_model_info *info;
    const quern_tokenizer *tokenizer;
    size_t context_size;
    struct generation_defaults defaults;
    struct adapter_list adapters; /* served_model_open loads them */
    bool sees;                    /* as quern_model_sees, even while it sleeps */
    const char *name;
    enum quern_pooling pooling; /* QUERN_POOLING_DEFAULT if it gives no embeddings */
    quern_chat *chat;           /* NULL if it does not chat */
    quern_scheduler *scheduler;

    struct model_remains {
        quern_model_info info;
        char *name;
        quern_tokenizer *tokenizer;
        quern_scheduler_status status;
    } remains;                       /* of a model that sleeps */
    struct last_scrape *last_scrape; /* its host's */
};

struct served_model_options {
    const char *source, *draft_source; /* the second may be NULL */
    quern_model_options model, draft_model;
    quern_context_options context, draft_context;
    quern_draft_options draft;
    struct model_opening opening; /* what only the caller knows of the main model's use */
    bool must_generate;           /* refuses an encoder */
};

/* Loads the models. The draft model's context is as long as the main one's. */
bool served_model_open(struct served_model *served, const struct served_model_options *options,
                       quern_error *error);
/* In a server. The context is cut to `max_context`, and to what one request can fill in memory. */
bool served_model_start(struct served_model *served, quern_scheduler_options options,
                        struct scheduler_setting setting, size_t max_context, quern_error *error);
/* Frees all but what describes it. Returns the bytes that are left. */
uint64_t served_model_sleep(struct served_model *served);
void served_model_close(struct served_model *served);

/* As quern_scheduler_describe, even while the model sleeps. */
quern_scheduler_status served_model_status(const struct served_model *served);
/* Returns what the last call was given, for rates over the time between two. */
quern_scheduler_status served_model_scrape(const struct served_model *served,
                                           quern_scheduler_status now);

/* Sets `chat`, with the template of the defaults. */
bool served_model_open_chat(struct served_model *served, quern_error *error);
/* As quern_chat_render_images, with the checkpoint for quern_request. `count` may be 0. */
bool served_model_render(const struct served_model *served, const quern_conversation *conversation,
                         const quern_image *const *images, size_t count, quern_prompt *prompt,
                         quern_placed_image *placed, size_t *checkpoint, quern_error *error);
/* As quern_tokenize. BOS comes once, even if the text came from a template that wrote its own. */
bool served_model_tokenize(const struct served_model *served, const char *text, size_t size,
                           int flags, quern_prompt *prompt, quern_error *error);
void prompt_release(quern_prompt *prompt);

/* As in llama.cpp, -1 and UINT32_MAX ask for a random seed. */
uint64_t resolve_seed(uint64_t seed);

/* As model_open, but refuses a model that predicts no tokens. */
quern_model *language_model_open(const char *source, const quern_model_options *options,
                                 struct model_opening *opening, quern_error *error);

#endif
