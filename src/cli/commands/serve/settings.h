/* The settings of `serve`, and how they open each of its models. */
#ifndef QUERN_CLI_COMMANDS_SERVE_SETTINGS_H
#define QUERN_CLI_COMMANDS_SERVE_SETTINGS_H

#include "cli/args/parser.h"
#include "cli/commands/serve/http_options.h"
#include "cli/options/serving.h"

#define POOLINGS "none|mean|cls|last|rank" /* in the order of their enum */
enum { USUAL_PARALLEL = 8 };

struct serve_settings {
    /* For the whole server. */
    struct http_settings http;
    struct registry_options registry;
    const char *aliases, *tags;
    int32_t queue, idle_seconds;
    bool has_one_model;

    /* For each model, whose entry may change them. */
    struct serving_settings serving;
    quern_scheduler_options scheduler;
    struct prompt_settings system;
    const char *pooling;
    int32_t slot_context, cache_mib;
    bool embeddings, reranking, shares_context;
};

/* Tells wrong usage from other failures, so call it before loading a model. */
bool check_model_settings(const struct serve_settings *settings, quern_error *error);

/* For registry_options.open, with the parser that holds the server's settings. */
bool open_entry(void *parser, const struct catalog_entry *entry, struct served_model *served,
                quern_error *error);
/* Likewise the registry's `find_projector`. */
bool find_entry_projector(void *parser, const struct catalog_entry *entry, bool *is_off,
                          char **path, quern_error *error);

#endif
