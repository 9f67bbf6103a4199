/* An Ollama manifest and its layers, as a catalog entry. */
#ifndef QUERN_CATALOG_OLLAMA_MANIFEST_H
#define QUERN_CATALOG_OLLAMA_MANIFEST_H

#include "base/json.h"
#include "catalog/entry.h"

/* Sets the entry's source, size, time and settings. Fails, naming the cause, if it cannot run as it
 * does in Ollama. Every path that it reads or gives is in the store's blobs/. */
bool ollama_read_manifest(const char *store, const char *path, struct catalog_entry *entry,
                          quern_error *error);

/* parameters.c */

/* `max_context` is the model's own, or 0 if that is not known. */
bool ollama_set_parameters(struct catalog_entry *entry, json_object *parameters,
                           int64_t max_context, quern_error *error);
/* Ollama's name for a setting's key, or NULL. */
const char *ollama_parameter_name(const char *key);

/* template.c */

/* Any may be NULL. */
struct ollama_templates {
    const char *go, *jinja;        /* the layer's, and the GGUF file's */
    const char *renderer, *parser; /* names of Ollama's own code for a model's format */
    json_object *messages;         /* that start each conversation */
};

bool ollama_set_template(struct catalog_entry *entry, const struct ollama_templates *templates,
                         quern_error *error);

#endif
