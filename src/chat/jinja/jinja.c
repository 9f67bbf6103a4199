/* Failure, and the limits on memory, time and depth. */
#include "chat/jinja/jinja.h"

#include <stdarg.h>

enum { MAX_DEPTH = 1000 };

#ifndef BLOCK_SIZE /* the fuzzer's build has its own */
#define BLOCK_SIZE (64 << 10)
#endif

struct arena_block {
    struct arena_block *next;
    size_t left;
    max_align_t bytes[];
};

bool jinja_try(struct jinja *jinja, jinja_task *task, void *user) {
    jmp_buf here, *outer = jinja->on_failure;
    int depth = jinja->depth, line = jinja->line;
    volatile bool ok = false;
    jinja->on_failure = &here;
    if (!setjmp(here)) {
        task(jinja, user);
        ok = true;
    }
    jinja->on_failure = outer;
    jinja->depth = depth;
    jinja->line = line;
    if (outer && jinja->is_out_of_memory)
        longjmp(*outer, 1);
    return ok;
}

void jinja_free(struct jinja *jinja) {
    while (jinja->blocks) {
        struct arena_block *block = jinja->blocks;
        jinja->blocks = block->next;
        free(block);
    }
    json_object_put(jinja->parsed);
}

static _Noreturn void unwind(struct jinja *jinja) {
    if (jinja->line)
        error_prefix(jinja->error, "line %d of the chat template", jinja->line);
    longjmp(*jinja->on_failure, 1);
}

void jinja_fail(struct jinja *jinja, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(jinja->error, format, arguments);
    va_end(arguments);
    unwind(jinja);
}

void jinja_out_of_memory(struct jinja *jinja) {
    jinja->is_out_of_memory = true;
    error_shortage(jinja->error, "out of memory");
    unwind(jinja);
}

void *jinja_alloc(struct jinja *jinja, size_t size) {
    size = round_up(size, _Alignof(max_align_t));
    struct arena_block *block = jinja->blocks;
    if (!block || block->left < size) {
        size_t room = max_size(size, BLOCK_SIZE);
        if (room > jinja->memory_limit - jinja->memory)
            jinja_fail(jinja, "it needs more than the limit of %zu MiB", jinja->memory_limit >> 20);
        if (!(block = calloc(1, sizeof *block + room)))
            jinja_out_of_memory(jinja);
        *block = (struct arena_block){jinja->blocks, room};
        jinja->blocks = block;
        jinja->memory += room;
    }
    block->left -= size;
    return (char *)block->bytes + block->left;
}

void jinja_spend(struct jinja *jinja, size_t steps) {
    if (steps > jinja->step_limit - jinja->steps)
        jinja_fail(jinja, "it takes more than the limit of %zu steps", jinja->step_limit);
    jinja->steps += steps;
}

void jinja_descend(struct jinja *jinja) {
    jinja_spend(jinja, 1);
    if (++jinja->depth > MAX_DEPTH)
        jinja_fail(jinja, "it nests deeper than the limit of %d", MAX_DEPTH);
}
