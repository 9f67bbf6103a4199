/* --lora and its kin. */
#ifndef QUERN_CLI_OPTIONS_ADAPTERS_H
#define QUERN_CLI_OPTIONS_ADAPTERS_H

#include "api/model.h"
#include "cli/args/option.h"
#include "service/adapter_list.h"

/* One list for both flags, since their order gives the ids. A source is part of an argument. */
struct adapter_settings {
    struct {
        const char *source;
        size_t size;
        float scale;
    } items[MAX_ADAPTERS];
    size_t count;
    bool starts_unapplied;
};

/* Put these before model_options, which refuses the flags for a command that takes no adapter. */
extern const struct option adapter_options[];

/* Adds the adapters to the list, and loads none. */
bool list_adapters(const struct adapter_settings *settings, struct adapter_list *list,
                   quern_error *error);
/* Adds their bytes to the request of a model that has yet to open. */
bool count_adapters(const struct adapter_settings *settings, struct model_opening *opening,
                    quern_error *error);
/* Their sum, for a command that never changes the scales. */
quern_adapter *open_adapters(const struct adapter_settings *settings, const quern_model *model,
                             quern_error *error);
/* Whether the path is one of theirs, or of a file that their folders are read for. */
bool is_adapter_file(const struct adapter_settings *settings, const char *path);

#endif
