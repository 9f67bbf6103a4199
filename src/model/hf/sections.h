/* The groups of config.json's settings that several families have. */
#ifndef QUERN_MODEL_HF_SECTIONS_H
#define QUERN_MODEL_HF_SECTIONS_H

#include "model/hf/reader.h"

/* All that the plain decoder has. */
void hf_read_decoder(struct hf_reader *reader);
/* Layers, widths, heads and the norms' epsilon, with a check that hidden_act is the family's.
 * A number of layers or a head_size that the family has set already is kept. */
void hf_read_sizes(struct hf_reader *reader);
/* The first of those alone, which puts no key. */
void hf_read_layer_count(struct hf_reader *reader);
/* The same as hf_read_sizes for a model like BERT, with its token types and any classifier's
 * labels. */
void hf_read_encoder(struct hf_reader *reader);
/* Marks the layers that layer_types calls `type`, or else all but the last of each `period`. The
 * others have full attention. Returns whether the marks follow that period. */
bool hf_read_layer_types(struct hf_reader *reader, const char *type, size_t period,
                         bool marks[MAX_LAYERS]);
/* Reads a list, or a string of letters, with an item for each layer: its place among `names`, or
 * with no names a whole number. Returns whether the key is there. */
bool hf_read_layer_list(struct hf_reader *reader, const char *key, const char *const *names,
                        uint32_t items[MAX_LAYERS]);
/* How many layers such a list starts with that have the first of two names, or 0. The rest must
 * have another. */
size_t hf_count_leading(struct hf_reader *reader, const char *key, const char *const *names,
                        size_t fallback);
/* Reads a list of layers that are numbered from `first`. Returns how many, ascending and from 0. */
size_t hf_get_layers(struct hf_reader *reader, const char *key, size_t first,
                     uint32_t layers[MAX_LAYERS]);
/* Gives KV heads only to the layers whose item is not 0, which stands for their layer_types. */
void hf_put_kv_heads(struct hf_reader *reader, const uint32_t attends[MAX_LAYERS]);
/* Copies a list with a whole number for each layer, if there is one. */
void hf_copy_layer_sizes(struct hf_reader *reader, const char *key, const char *gguf_key);
/* Reads a window for all layers if the family has_sliding_window, and refuses any other. */
void hf_read_window(struct hf_reader *reader);
/* For a model with both window layers and full ones. */
void hf_read_mixed_windows(struct hf_reader *reader, size_t period);
/* The names of a classifier's outputs. */
void hf_read_labels(struct hf_reader *reader);
/* `normalizes` is what an absent norm_topk_prob means. */
void hf_read_experts(struct hf_reader *reader, bool normalizes);
/* The same by DeepSeek's keys, whose default is a normalised sigmoid. */
void hf_read_routed_experts(struct hf_reader *reader);
/* Those, the shared experts, and the dense layers that come first. */
void hf_read_shared_experts(struct hf_reader *reader);

/* A rope_size that the family has set already is kept. */
void hf_read_rope(struct hf_reader *reader);
/* How pairs are shared among time, height and width. Text has one position for all three, so only
 * engines that read images need this. */
void hf_read_rope_sections(struct hf_reader *reader, const int32_t usual[4]);
/* For window layers that have a base of their own, and turn `size` of hf->head_size channels. */
void hf_read_window_rope(struct hf_reader *reader, size_t size);
/* Before either, adds a setting that the file has elsewhere to the group of one type of layer. */
void hf_add_to_rope(struct hf_reader *reader, const char *group, const char *key,
                    json_object *value);
/* A key of the groups of RoPE settings. */
json_object *hf_find_in_rope(struct hf_reader *reader, const char *key);

#endif
