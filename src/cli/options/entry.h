/* A catalog's entry as options: a preset's keys, or the layers of one of Ollama's models. */
#ifndef QUERN_CLI_OPTIONS_ENTRY_H
#define QUERN_CLI_OPTIONS_ENTRY_H

#include "catalog/entry.h"
#include "cli/args/parser.h"
#include "quern.h"

/* Fills an empty entry if the source is the name of one of Ollama's models, and no file's. */
bool find_ollama_model(const char *source, struct catalog_entry *entry, quern_error *error);

/* Sets the options that the arguments left unset. Those within the first `fixed` bytes of the
 * settings cannot differ between models, and get a warning. The entry must outlive the settings. */
bool apply_entry(struct option_parser *parser, const struct catalog_entry *entry, size_t fixed,
                 quern_error *error);
/* Unless the options name a projector or a head of their own. */
void use_found_sidecars(const struct catalog_entry *entry, quern_model_options *options);

#endif
