/* Reads a model's keys, which follow the name of its architecture. After a failure, further reads
 * do nothing and give harmless values, so a run of them needs one check at its end. */
#ifndef QUERN_MODEL_KEYS_H
#define QUERN_MODEL_KEYS_H

#include "formats/metadata.h"
#include "formats/tensor.h"

struct key_reader {
    const struct metadata *meta;
    const char *prefix;
    /* For the settings that a file shows only by its tensors. A folder has none yet. */
    const struct tensor *tensors;
    size_t tensor_count;
    bool *was_read; /* for each of meta's entries */
    char key[128];  /* the last one read, in full */
    bool ok;
    quern_error *error;
};

/* As a fallback. */
#define KEY_REQUIRED (-1)

/* Finds a key in any of its published spellings, and counts it as read. NULL if it is absent. */
const struct meta_entry *key_find(struct key_reader *reader, const char *name);
size_t key_size(struct key_reader *reader, const char *name, int64_t fallback, int64_t min,
                int64_t max);
/* For a key that holds one size or flag for all layers, or an array with one for each. */
size_t key_layer_size(struct key_reader *reader, const char *name, size_t layer, int64_t fallback,
                      int64_t min, int64_t max);
/* The same for any finite number, which is 0 if the key is absent. */
float key_layer_number(struct key_reader *reader, const char *name, size_t layer);
/* A whole number of the list that was found last. */
size_t key_element(struct key_reader *reader, const struct meta_entry *list, size_t index,
                   int64_t min, int64_t max);
/* Whether a list of layers' numbers has this one. The list may be absent. */
bool key_lists(struct key_reader *reader, const char *name, size_t layer);
/* Converters write 0 for a setting that is not in use, so that gives the fallback too. */
float key_positive(struct key_reader *reader, const char *name, float fallback);
bool key_flag(struct key_reader *reader, const char *name, bool fallback);
const char *key_text(struct key_reader *reader, const char *name, const char *fallback);
/* For a setting that Quern can run at only one value. The key may be absent, or 0. */
void key_require(struct key_reader *reader, const char *name, double value);
/* Fails unless the last key read meets the condition. The message is that key and `complaint`. */
void key_check(struct key_reader *reader, bool condition, const char *complaint);

#endif
