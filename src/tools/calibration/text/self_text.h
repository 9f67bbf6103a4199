/* Calibration text that a model writes itself. */
#ifndef QUERN_TOOLS_CALIBRATION_TEXT_SELF_TEXT_H
#define QUERN_TOOLS_CALIBRATION_TEXT_SELF_TEXT_H

#include "base/memory.h"
#include "quern.h"

/* Appends UTF-8 text that has at least `tokens` tokens, with special ones parsed: conversations as
 * the model's chat template renders them, mixed with plain documents. The bytes are the same for
 * any threads, processor, memory and date. Of the options, only hub_file, overrides, threads, isa
 * and the reporter count. The model runs on the CPU, and is freed on return. */
bool self_text_write(const char *source, const quern_model_options *options, size_t tokens,
                     struct buffer *text, quern_error *error);

#endif
