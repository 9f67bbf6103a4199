#include "cli/options/groups.h"

#include <string.h>

#define GRAMMAR(field) FIELD(struct grammar_settings, field)

const struct option grammar_options[] = {
    {OPTION("--grammar", "GBNF", "every reply follows this grammar"), GRAMMAR(gbnf.text)},
    {OPTION("--grammar-file", "FILE", "a file that holds it"), GRAMMAR(gbnf.file)},
    {OPTION("-j --json-schema", "SCHEMA", "every reply is JSON that passes this schema"),
     GRAMMAR(schema.text)},
    {OPTION("-jf --json-schema-file", "FILE", "a file that holds it"), GRAMMAR(schema.file)},
    {0}};

static bool convert_schema(const char *schema, struct buffer *gbnf, quern_error *error) {
    /* To llama.cpp's users, {} asks for any object. */
    schema = strcmp(schema, "{}") ? schema : "{\"type\": \"object\"}";
    quern_error refusal;
    char *rules = quern_schema_rules(schema, "root", true, &refusal);
    if (!rules && may_pass_over(&refusal, error) &&
        (rules = quern_schema_rules(schema, "root", false, error)))
        print_warning("%s; so a reply may not pass", refusal.message);
    gbnf->size = 0;
    bool ok = rules && buffer_append_string(gbnf, rules, error);
    quern_free(rules);
    return ok;
}

bool read_grammar(const struct grammar_settings *settings, struct buffer *gbnf,
                  quern_error *error) {
    bool is_schema = has_prompt(&settings->schema);
    const struct prompt_settings *source = is_schema ? &settings->schema : &settings->gbnf;
    if (is_schema && has_prompt(&settings->gbnf))
        return FAIL(error, "give a grammar or a JSON schema, not both");
    if (!read_source(source, gbnf, error))
        return false;
    return !is_schema || convert_schema(gbnf->data, gbnf, error) ||
           (source->file && FAIL_IN(error, "%s", source->file));
}
