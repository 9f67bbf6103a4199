/* Jinja, as transformers sets it up for chat templates.
 *
 * All work happens inside jinja_try. A failure jumps back there, so no other function returns one,
 * and all memory belongs to the `struct jinja`, so a jump leaks nothing. */
#ifndef QUERN_CHAT_JINJA_JINJA_H
#define QUERN_CHAT_JINJA_JINJA_H

#include "base/json.h"
#include "base/unicode.h"

#include <setjmp.h>

/* Start with only the limits and `error` set. */
struct jinja {
    size_t memory_limit, step_limit;
    quern_error *error;
    size_t memory, steps;
    int depth, line;       /* the line is 0 outside a template */
    bool is_out_of_memory; /* which no inner jinja_try catches */
    bool is_input_opaque;  /* `in` and startswith find nothing in a string with no markup */
    struct arena_block *blocks;
    struct scope *spare_scopes;
    json_object *parsed; /* the latest */
    jmp_buf *on_failure;
};

typedef void jinja_task(struct jinja *jinja, void *user);

/* Calls may nest. */
bool jinja_try(struct jinja *jinja, jinja_task *task, void *user);
void jinja_free(struct jinja *jinja);

_Noreturn PRINTF_LIKE(2) void jinja_fail(struct jinja *jinja, const char *format, ...);
_Noreturn void jinja_out_of_memory(struct jinja *jinja);
void *jinja_alloc(struct jinja *jinja, size_t size); /* zeroed */
void jinja_spend(struct jinja *jinja, size_t steps);
/* Every recursion passes through these. */
void jinja_descend(struct jinja *jinja);
static inline void jinja_ascend(struct jinja *jinja) {
    jinja->depth--;
}

struct jinja_node;
struct value;

/* The result lasts as long as `jinja`, and many threads may render it, each with its own. */
const struct jinja_node *jinja_compile(struct jinja *jinja, struct slice source);
/* From a dict to a string. */
struct value jinja_render(struct jinja *jinja, const struct jinja_node *body,
                          struct value variables);

#endif
