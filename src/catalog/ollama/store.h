/* The models that Ollama has downloaded. Its files are only ever read. */
#ifndef QUERN_CATALOG_OLLAMA_STORE_H
#define QUERN_CATALOG_OLLAMA_STORE_H

#include "catalog/entry.h"

/* Adds each model whose name is free. One that cannot run gets a refusal, and a store that is
 * absent or closed adds nothing, so this fails only for lack of memory. */
bool ollama_add_models(struct catalog *catalog, const quern_reporter *reporter, quern_error *error);

#endif
