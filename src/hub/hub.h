/* Models from the Hugging Face hub, kept in its standard cache. */
#ifndef QUERN_HUB_HUB_H
#define QUERN_HUB_HUB_H

#include "hub/request.h"

/* Whether `source` has the form owner/repo[:QUANT], alone or after the hub's address. */
bool hub_is_name(const char *source);

/* Downloads what is missing. Returns the path of a GGUF file or of a checkpoint's folder, for the
 * caller to free. After a preview, that GGUF file need not exist. */
char *hub_fetch(const struct hub_request *request, quern_error *error);

#endif
