/* --models-preset: llama.cpp's INI file, with a section of settings for each model. */
#ifndef QUERN_CATALOG_PRESETS_H
#define QUERN_CATALOG_PRESETS_H

#include "catalog/entry.h"

/* Adds the file's models to the catalog, and its settings to those that are there. */
bool presets_apply(struct catalog *catalog, const struct catalog_options *options,
                   quern_error *error);
/* A repository may hold a preset in place of a model. Sets *path to its preset.ini, for the caller
 * to free, or to NULL if `source` is anything else. */
bool presets_fetch(const char *source, const quern_reporter *reporter, char **path,
                   quern_error *error);

#endif
