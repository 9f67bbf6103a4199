/* RoPE's settings in config.json, in all their spellings. */
#ifndef QUERN_MODEL_HF_ROPE_H
#define QUERN_MODEL_HF_ROPE_H

#include "model/hf/reader.h"

void hf_read_rope(struct hf_reader *reader);
/* For window layers that have a base of their own. */
void hf_read_window_rope(struct hf_reader *reader);
/* A key of the groups of RoPE settings. */
json_object *hf_find_in_rope(struct hf_reader *reader, const char *key);

#endif
