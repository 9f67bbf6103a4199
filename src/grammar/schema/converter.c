/* What all parts of a conversion share: its failures, its limit on work and its memo. */
#include "grammar/schema/schema.h"
#include "os/text.h"

enum { MAX_STEPS = 1 << 22 };

void converter_free(struct converter *converter) {
    free(converter->rules);
    json_object_put(converter->memo);
    regexes_free(&converter->regexes);
    free(converter->unwritten.data);
    buffer_free(&converter->automata.text);
}

void cannot_enforce(struct converter *converter, const char *keyword, const char *reason) {
    struct gbnf_writer *writer = &converter->writer;
    if (converter->options.strict && !writer->failed)
        writer->failed = !FAIL(writer->error, "%s cannot be enforced: %s", keyword, reason);
}

bool may_go_on(struct converter *converter) {
    struct gbnf_writer *writer = &converter->writer;
    if (++converter->work > MAX_STEPS && !writer->failed)
        writer->failed = !FAIL(writer->error, "it takes more than %d steps to convert", MAX_STEPS);
    return !writer->failed;
}

json_object *memo_find(struct converter *converter, const char *key) {
    return member_of(converter->memo, key);
}

json_object *memo_add(struct converter *converter, const char *key, json_object *value) {
    struct gbnf_writer *writer = &converter->writer;
    if (!converter->memo)
        converter->memo = json_object_new_object();
    if (writer->failed)
        json_object_put(value);
    else
        writer->failed = !json_add(converter->memo, key, value, writer->error);
    return writer->failed ? NULL : value;
}

bool draft_is_at_most(const struct converter *converter, int draft) {
    static const char mark[] = "json-schema.org/draft-0";
    const char *name = json_member_string(converter->root, "$schema");
    name = name ? os_find_bytes(name, strnlen(name, 64), mark, strlen(mark)) : NULL;
    return name && name[strlen(mark)] >= '3' && name[strlen(mark)] <= '0' + draft;
}
