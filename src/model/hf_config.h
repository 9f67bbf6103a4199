/* config.json, turned once into GGUF's keys. A setting that changes the mathematics is used, or
 * refused by name. */
#ifndef QUERN_MODEL_HF_CONFIG_H
#define QUERN_MODEL_HF_CONFIG_H

#include "formats/json.h"
#include "model/checkpoint.h"
#include "model/family.h"

enum tying { TYING_UNSTATED, TYING_ON, TYING_OFF };

/* What mapping the tensors needs to know. */
struct hf_config {
    const struct family *family;
    size_t layers, head_size, rope_size, context, window;
    enum tying tying;
    /* The values of RoPE's divisors, by role. They live as long as the checkpoint. */
    const float *made_tensors[FIRST_LAYER_ROLE];
};

bool hf_read_config(const char *path, struct checkpoint *checkpoint, struct hf_config *config,
                    quern_error *error);

/* The rest is shared by the parts of that call. */

/* Only the first failure is kept, so a run of reads needs one check at its end. */
struct config_reader {
    json_object *root;
    struct checkpoint *checkpoint;
    struct hf_config *config;
    bool failed;
    quern_error *error;
};

PRINTF_LIKE(2) void config_refuse(struct config_reader *reader, const char *format, ...);
/* A key of text_config or else of the root; NULL if it is absent or null. */
json_object *config_find(const struct config_reader *reader, const char *key);

/* Each checks the value found under `key`, and gives `fallback` for NULL or a failure. Numbers
 * must be above zero. A size with a fallback of 0 is required. */
double config_number(struct config_reader *reader, const char *key, json_object *value,
                     double fallback);
size_t config_size(struct config_reader *reader, const char *key, json_object *value,
                   size_t fallback);
bool config_flag(struct config_reader *reader, const char *key, json_object *value, bool fallback);

/* These put the architecture's name before `key`. */
void config_put(struct config_reader *reader, const char *key, enum meta_type type,
                const void *value);
void config_put_size(struct config_reader *reader, const char *key, size_t value);
void config_put_number(struct config_reader *reader, const char *key, double value);

void config_read_rope(struct config_reader *reader);

#endif
