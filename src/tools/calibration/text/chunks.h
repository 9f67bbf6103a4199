/* The text that a calibration learns from, and the part of it that is held out. */
#ifndef QUERN_TOOLS_CALIBRATION_TEXT_CHUNKS_H
#define QUERN_TOOLS_CALIBRATION_TEXT_CHUNKS_H

#include "tools/calibration/stage.h"

/* How many tokens give `chunks` chunks of `size` to learn from, and those to hold out. */
size_t tokens_to_calibrate(size_t chunks, size_t size);

/* Sets the calibration's `text` and `held_out`, with chunks from all over the text. A short text
 * gives fewer chunks, or shorter ones. */
bool calibration_take_text(struct calibration *calibration, const struct buffer *text,
                           size_t chunks, size_t size, quern_error *error);

#endif
