/* The groups of config.json's settings that several families have. */
#ifndef QUERN_MODEL_HF_SECTIONS_H
#define QUERN_MODEL_HF_SECTIONS_H

#include "model/hf/reader.h"

/* All that the plain decoder has. */
void hf_read_decoder(struct hf_reader *reader);
/* Layers, widths, heads and the norms' epsilon, with a check that hidden_act is the family's. */
void hf_read_sizes(struct hf_reader *reader);
/* The same for a model like BERT, with its token types and any classifier's labels. */
void hf_read_encoder(struct hf_reader *reader);
/* Marks the layers that layer_types calls `type`, or else all but the last of each `period`. The
 * others have full attention. Returns whether the marks follow that period. */
bool hf_read_layer_types(struct hf_reader *reader, const char *type, size_t period,
                         bool marks[MAX_LAYERS]);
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

void hf_read_rope(struct hf_reader *reader);
/* For window layers that have a base of their own. */
void hf_read_window_rope(struct hf_reader *reader);
/* A key of the groups of RoPE settings. */
json_object *hf_find_in_rope(struct hf_reader *reader, const char *key);

#endif
