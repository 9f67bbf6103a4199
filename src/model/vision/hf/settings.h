/* Each family's vision_config, as the keys of a projector. A setting that no key can hold must have
 * the value that the projector's type implies. */
#ifndef QUERN_MODEL_VISION_HF_SETTINGS_H
#define QUERN_MODEL_VISION_HF_SETTINGS_H

#include "model/hf/reader.h"

void hf_read_idefics3_tower(struct hf_reader *reader);
void hf_read_gemma3_tower(struct hf_reader *reader);
void hf_read_gemma4_tower(struct hf_reader *reader);
void hf_read_gemma4_unified_tower(struct hf_reader *reader);
void hf_read_qwen2_tower(struct hf_reader *reader);
void hf_read_qwen25_tower(struct hf_reader *reader);
void hf_read_qwen3_tower(struct hf_reader *reader);
void hf_read_qwen35_tower(struct hf_reader *reader);
void hf_read_pixtral_tower(struct hf_reader *reader);

#endif
