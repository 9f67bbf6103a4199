/* config.json, turned once into GGUF's keys. A setting that changes the mathematics is used, or
 * refused by name. */
#ifndef QUERN_MODEL_HF_CONFIG_H
#define QUERN_MODEL_HF_CONFIG_H

#include "base/json.h"
#include "model/config.h"

enum tying { TYING_UNSTATED, TYING_ON, TYING_OFF };

/* What mapping the tensors needs to know. */
struct hf_config {
    const struct family *family;
    size_t layers, width, heads, head_size, rope_size, context;
    size_t window;         /* if every layer has it */
    size_t first_position; /* earlier rows of the position table are for padding */
    bool unit_output_rows; /* the model scales each row of its output matrix to length 1 */
    bool names_classifier;
    bool is_multimodal;
    bool is_qwen3_reranker;
    char origin[256]; /* the start of _name_or_path */
    enum tying tying;
    /* The values of RoPE's divisors, by role. They live as long as the checkpoint. */
    const float *made_tensors[FIRST_LAYER_ROLE];
};

bool hf_read_config(const char *path, struct checkpoint *checkpoint, struct hf_config *config,
                    quern_error *error);

/* The rest is for the parts of that call, and for a family's hf_read_config(). */

/* Only the first failure is kept, so a run of reads needs one check at its end. */
struct config_reader {
    json_object *root, *defaults;
    uint64_t used_keys; /* of those that are refused if unused */
    struct checkpoint *checkpoint;
    struct hf_config *config;
    bool failed;
    quern_error *error;
};

PRINTF_LIKE(2) void config_refuse(struct config_reader *reader, const char *format, ...);
void config_refuse_value(struct config_reader *reader, const char *key, json_object *value,
                         const char *reason);

#define JSON(...) "{" #__VA_ARGS__ "}"
/* Sets what absent keys mean, as the model's configuration class does. A later call replaces all
 * that an earlier one set. */
void config_assume(struct config_reader *reader, const char *json);
/* Refuses any of these keys that is given another value. */
void config_require(struct config_reader *reader, const char *json);

/* A key of text_config or else of the root, in any of its usual spellings; NULL if it is null, or
 * absent with no default. */
json_object *config_find(struct config_reader *reader, const char *key);
bool config_is(struct config_reader *reader, const char *key, const char *text);
bool json_is_text(json_object *value, const char *text);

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

void config_put_flag(struct config_reader *reader, const char *key, bool value);
void config_put_array(struct config_reader *reader, const char *key, enum meta_type type,
                      const void *values, size_t count);

/* These find a key and check it. A count may be 0, as it is when absent. */
size_t config_get_size(struct config_reader *reader, const char *key, size_t fallback);
size_t config_get_count(struct config_reader *reader, const char *key);
double config_get_number(struct config_reader *reader, const char *key, double fallback);
bool config_get_flag(struct config_reader *reader, const char *key, bool fallback);
/* These carry a value over to GGUF's key. An absent number is left out. */
size_t config_copy_size(struct config_reader *reader, const char *key, const char *gguf_key,
                        size_t fallback);
void config_copy_number(struct config_reader *reader, const char *key, const char *gguf_key);

/* hf_parts.c: the parts that families are made of. */

/* All that the plain decoder has. */
void config_read_decoder(struct config_reader *reader);
/* Layers, widths, heads and the norms' epsilon, with hidden_act under one of those names. */
void config_read_sizes(struct config_reader *reader, const char *const *activation,
                       bool layer_norm);
/* The same for a model like BERT, with its token types and any classifier's labels. */
void config_read_encoder(struct config_reader *reader, const char *const *activation);
/* Marks the layers that layer_types calls `type`, or else all but the last of each `period`. The
 * others have full attention. Returns whether the marks follow that period. */
bool config_read_layer_types(struct config_reader *reader, const char *type, size_t period,
                             bool marks[MAX_LAYERS]);
/* For a model with both window layers and full ones. */
void config_read_mixed_windows(struct config_reader *reader, size_t period);
/* The names of a classifier's outputs. */
void config_read_labels(struct config_reader *reader);
/* `normalizes` is what an absent norm_topk_prob means. */
void config_read_experts(struct config_reader *reader, bool normalizes);

/* hf_rope.c */

void config_read_rope(struct config_reader *reader);
/* For window layers that have a base of their own. */
void config_read_window_rope(struct config_reader *reader);
/* A key of the groups of RoPE settings. */
json_object *config_find_in_rope(struct config_reader *reader, const char *key);

/* families/qwen2.c and qwen35.c, for their kin */

void qwen2_read_config(struct config_reader *reader);
void qwen35_adjust(struct key_reader *reader, struct model_config *settings);
void qwen35_read_config(struct config_reader *reader);

#endif
