/* A checkpoint's outline: the keys, and the tensors' names, shapes and types, from config.json. */
#ifndef QUERN_MODEL_LOAD_OUTLINE_H
#define QUERN_MODEL_LOAD_OUTLINE_H

#include "model/checkpoint.h"

/* Both fill an empty checkpoint, whose weights cannot be read. It has no biases and no classifier,
 * since only the weights' files tell of those. */
bool outline_read_config(struct checkpoint *checkpoint, const char *path, quern_error *error);
/* Also reads the folder's other settings, and its tokenizer if it has one. */
bool outline_read_folder(struct checkpoint *checkpoint, const char *folder,
                         const quern_reporter *reporter, quern_error *error);

#endif
