/* Python's pickles, read as plain data. A call is recorded and never made. */
#ifndef QUERN_FORMATS_PYTORCH_PICKLE_H
#define QUERN_FORMATS_PYTORCH_PICKLE_H

#include "base/error.h"

enum pickle_kind {
    PICKLE_OTHER,      /* None or a float */
    PICKLE_INTEGER,    /* or a bool */
    PICKLE_STRING,     /* text */
    PICKLE_GLOBAL,     /* text is MODULE.NAME */
    PICKLE_SEQUENCE,   /* a tuple or list of items */
    PICKLE_DICT,       /* items are keys and values in turn */
    PICKLE_CALL,       /* text is the global, with `argument`; it may gain items like a dict */
    PICKLE_PERSISTENT, /* `argument` refers to something outside the pickle */
};

/* Values may refer to each other in cycles. */
struct pickle_value {
    enum pickle_kind kind;
    int64_t integer;
    char *text;
    const struct pickle_value *argument;
    const struct pickle_value **items;
    size_t count, capacity;
    struct pickle_value *older; /* links all of a pickle's values */
};

struct pickle {
    const struct pickle_value *root;
    struct pickle_value *newest;
};

/* Reads protocols 2 to 5, and refuses any global that `allows` does not. Start from {0}, and free
 * even after a failure. */
bool pickle_read(struct pickle *pickle, const uint8_t *bytes, size_t size,
                 bool (*allows)(const char *global), quern_error *error);
void pickle_free(struct pickle *pickle);

/* NULL unless `sequence` is one, and has an item of that kind there. */
const struct pickle_value *pickle_item(const struct pickle_value *sequence, size_t index,
                                       enum pickle_kind kind);

#endif
