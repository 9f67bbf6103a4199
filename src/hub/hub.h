/* Models from the Hugging Face hub, kept in its standard cache. */
#ifndef QUERN_HUB_HUB_H
#define QUERN_HUB_HUB_H

#include "hub/address.h"
#include "hub/request.h"

/* By --offline or HF_HUB_OFFLINE. */
bool hub_is_offline(void);
/* Downloads what is missing. Returns the path of a GGUF file or of a checkpoint's folder, for the
 * caller to free. After a preview, that GGUF file need not exist. */
char *hub_fetch(const struct hub_request *request, quern_error *error);
/* The path that hub_fetch would give offline. */
char *hub_find_cached(const char *name, const char *file, quern_error *error);

#endif
