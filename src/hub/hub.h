/* Models from the Hugging Face hub, kept in its standard cache. */
#ifndef QUERN_HUB_HUB_H
#define QUERN_HUB_HUB_H

#include "base/error.h"

/* Whether `source` has the form owner/repo[:QUANT], alone or after the hub's address. */
bool hub_is_name(const char *source);

struct hub_request {
    const char *name;
    const char *file;    /* one file of the repository, with its other shards; or NULL to choose */
    bool tokenizer_only; /* a checkpoint's weights are not needed */
    /* May refuse a checkpoint by its settings, before its weights are downloaded; or NULL. */
    bool (*accepts)(const char *folder, quern_error *error);
    const quern_reporter *reporter;
};

/* Downloads what is missing. Returns the path of a GGUF file or of a checkpoint's folder, for the
 * caller to free. */
char *hub_fetch(const struct hub_request *request, quern_error *error);

#endif
