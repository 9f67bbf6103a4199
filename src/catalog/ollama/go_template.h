/* Ollama's chat templates, which are in Go's text/template, as Jinja. */
#ifndef QUERN_CATALOG_OLLAMA_GO_TEMPLATE_H
#define QUERN_CATALOG_OLLAMA_GO_TEMPLATE_H

#include "base/error.h"

/* The variable that holds the text after a gap to fill. Only a template with .Suffix names it. */
#define GO_SUFFIX_VARIABLE "infill_suffix"

/* The Jinja template that writes the same prompts, for the caller to free. NULL if the source is
 * not valid, or has a construct that is not translated, which the error then names. */
char *go_template_translate(const char *source, quern_error *error);

#endif
