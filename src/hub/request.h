/* What a caller wants from the hub. */
#ifndef QUERN_HUB_REQUEST_H
#define QUERN_HUB_REQUEST_H

#include "base/error.h"

struct hub_request {
    const char *name;
    const char *file;    /* one file of the repository, with its other shards; or NULL to choose */
    bool tokenizer_only; /* a checkpoint's weights are not needed */
    /* May refuse a checkpoint by its settings, before its weights are downloaded; or NULL. */
    bool (*accepts)(const char *folder, quern_error *error);
    const quern_reporter *reporter;
};

#endif
