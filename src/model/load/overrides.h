/* llama.cpp's --override-kv: keys that replace a model's own, or add to them. */
#ifndef QUERN_MODEL_LOAD_OVERRIDES_H
#define QUERN_MODEL_LOAD_OVERRIDES_H

#include "formats/metadata.h"

/* Adds a row of KEY=TYPE:VALUE items, parted by commas and quoted as in CSV. As in llama.cpp, a
 * key's first value counts. */
bool overrides_parse(const char *row, struct metadata *overrides, const quern_reporter *reporter,
                     quern_error *error);
/* Refuses a value of another kind than the model's own. */
bool overrides_apply(const struct metadata *overrides, struct metadata *meta,
                     const quern_reporter *reporter, quern_error *error);

#endif
