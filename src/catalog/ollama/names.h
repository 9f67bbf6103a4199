/* Ollama's names, HOST/NAMESPACE/MODEL:TAG. */
#ifndef QUERN_CATALOG_OLLAMA_NAMES_H
#define QUERN_CATALOG_OLLAMA_NAMES_H

#include "base/c_locale.h"

/* The name without the host and the namespace that Ollama takes for granted. */
static inline const char *ollama_short_name(const char *name) {
    static const char host[] = "registry.ollama.ai/", space[] = "library/";
    name += starts_in_any_case(name, host) ? strlen(host) : 0;
    bool is_usual = starts_in_any_case(name, space) && !strchr(name + strlen(space), '/');
    return name + (is_usual ? strlen(space) : 0);
}

#endif
