#include "formats/pytorch/pickle.h"

#include "base/memory.h"
#include "formats/diagnosis.h"

#include <string.h>

#define MAX_VALUES 2000000

/* As Python's pickletools names them. */
enum opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

/* The size of the little-endian number that follows an opcode. */
static const uint8_t operand_bytes[256] = {
    [BINFLOAT] = 8,    [BININT] = 4,      [BININT1] = 1, [BININT2] = 2,
    [BINUNICODE] = 4,  [BINGET] = 1,      [BINPUT] = 1,  [SHORT_BINUNICODE] = 1,
    [LONG_BINGET] = 4, [LONG_BINPUT] = 4, [PROTO] = 1,   [LONG1] = 1,
    [FRAME] = 8,
};

struct value_list {
    struct pickle_value **values;
    size_t count, capacity;
};

struct pickle_machine {
    struct pickle *pickle;
    const uint8_t *next, *end;
    struct value_list stack, memo; /* NULL on the stack is a mark */
    size_t value_count;
    bool (*allows)(const char *global);
    quern_error *error;
};

static bool malformed(const struct pickle_machine *machine) {
    return fail_damaged(machine->error, "its pickle is malformed");
}

static bool take_number(struct pickle_machine *machine, size_t size, uint64_t *number) {
    if (size > sizeof *number || size > (size_t)(machine->end - machine->next))
        return malformed(machine);
    *number = 0;
    for (size_t i = 0; i < size; i++)
        *number |= (uint64_t)*machine->next++ << 8 * i;
    return true;
}

static bool append(struct pickle_machine *machine, struct value_list *list,
                   struct pickle_value *value) {
    if (!mem_reserve((void *)&list->values, &list->capacity, list->count + 1, sizeof(void *),
                     machine->error))
        return false;
    list->values[list->count++] = value;
    return true;
}

/* Takes over the value's text and items, even if it fails. */
static bool push_new(struct pickle_machine *machine, struct pickle_value value) {
    struct pickle_value *copy = NULL;
    if (machine->value_count++ == MAX_VALUES)
        error_set(machine->error, "its pickle has more than the limit of %d values", MAX_VALUES);
    else
        copy = mem_alloc(1, sizeof *copy, machine->error);
    if (!copy) {
        free(value.text);
        free((void *)value.items);
        return false;
    }
    *copy = value;
    copy->older = machine->pickle->newest;
    machine->pickle->newest = copy;
    return append(machine, &machine->stack, copy);
}

/* NULL, with an error, at a mark or an empty stack. */
static struct pickle_value *top(struct pickle_machine *machine) {
    const struct value_list *stack = &machine->stack;
    struct pickle_value *value = stack->count ? stack->values[stack->count - 1] : NULL;
    if (!value)
        malformed(machine);
    return value;
}

static struct pickle_value *pop(struct pickle_machine *machine) {
    struct pickle_value *value = top(machine);
    machine->stack.count -= value != NULL;
    return value;
}

/* Extends the sign of a number of `size` bytes; a size of 8 leaves it as it is. */
static bool push_integer(struct pickle_machine *machine, uint64_t number, size_t size) {
    if (size > 0 && size < sizeof number && number >> (8 * size - 1))
        number |= UINT64_MAX << 8 * size;
    return push_new(machine,
                    (struct pickle_value){.kind = PICKLE_INTEGER, .integer = (int64_t)number});
}

static bool push_string(struct pickle_machine *machine, uint64_t size) {
    if (size > (size_t)(machine->end - machine->next))
        return malformed(machine);
    char *text = mem_copy_string((const char *)machine->next, size, machine->error);
    machine->next += size;
    return text && push_new(machine, (struct pickle_value){.kind = PICKLE_STRING, .text = text});
}

static bool push_line(struct pickle_machine *machine) {
    const uint8_t *newline = memchr(machine->next, '\n', (size_t)(machine->end - machine->next));
    if (!newline)
        return malformed(machine);
    bool ok = push_string(machine, (size_t)(newline - machine->next));
    machine->next++;
    return ok;
}

static bool push_global(struct pickle_machine *machine) {
    const struct pickle_value *name = pop(machine), *module = pop(machine);
    if (!name || !module || name->kind != PICKLE_STRING || module->kind != PICKLE_STRING)
        return malformed(machine);
    char *text = mem_format(machine->error, "%.100s.%.100s", module->text, name->text);
    if (!text || !push_new(machine, (struct pickle_value){.kind = PICKLE_GLOBAL, .text = text}))
        return false;
    return machine->allows(text) ||
           FAIL(machine->error,
                "its pickle would run %s, which plain weights do not need. Nothing was run; get "
                "the model as safetensors",
                text);
}

static bool push_call(struct pickle_machine *machine) {
    const struct pickle_value *argument = pop(machine), *callable = pop(machine);
    if (!argument || !callable || callable->kind != PICKLE_GLOBAL)
        return malformed(machine);
    char *text = mem_format(machine->error, "%s", callable->text);
    return text && push_new(machine, (struct pickle_value){
                                         .kind = PICKLE_CALL, .text = text, .argument = argument});
}

static bool push_persistent(struct pickle_machine *machine) {
    struct pickle_value value = {.kind = PICKLE_PERSISTENT, .argument = pop(machine)};
    return value.argument && push_new(machine, value);
}

#define UP_TO_MARK SIZE_MAX

/* Pops `count` values, or all above the last mark and that mark. They stay where they were. */
static bool pop_items(struct pickle_machine *machine, size_t *count, struct pickle_value ***items) {
    struct value_list *stack = &machine->stack;
    size_t start = stack->count;
    while (start > 0 && stack->values[start - 1] && stack->count - start < *count)
        start--;
    bool to_mark = *count == UP_TO_MARK;
    if (to_mark ? start == 0 : stack->count - start < *count)
        return malformed(machine);
    *count = stack->count - start;
    *items = stack->values + start;
    stack->count = start - to_mark;
    return true;
}

static bool extend(struct pickle_machine *machine, struct pickle_value *container,
                   struct pickle_value *const *items, size_t count) {
    if (!container || !mem_reserve((void *)&container->items, &container->capacity,
                                   container->count + count, sizeof(void *), machine->error))
        return false;
    for (size_t i = 0; i < count; i++)
        container->items[container->count++] = items[i];
    return true;
}

static bool push_tuple(struct pickle_machine *machine, size_t count) {
    struct pickle_value **items, tuple = {.kind = PICKLE_SEQUENCE};
    return pop_items(machine, &count, &items) && extend(machine, &tuple, items, count) &&
           push_new(machine, tuple);
}

static bool add_to_container(struct pickle_machine *machine, size_t count) {
    struct pickle_value **items;
    return pop_items(machine, &count, &items) && extend(machine, top(machine), items, count);
}

static bool remember(struct pickle_machine *machine, uint64_t index) {
    if (index >= MAX_VALUES)
        return malformed(machine);
    while (machine->memo.count <= index)
        if (!append(machine, &machine->memo, NULL))
            return false;
    machine->memo.values[index] = top(machine);
    return machine->memo.values[index] != NULL;
}

static bool recall(struct pickle_machine *machine, uint64_t index) {
    if (index >= machine->memo.count || !machine->memo.values[index])
        return malformed(machine);
    return append(machine, &machine->stack, machine->memo.values[index]);
}

static bool step(struct pickle_machine *machine, enum opcode opcode, uint64_t operand) {
    uint64_t number;
    switch (opcode) {
    case PROTO:
    case FRAME:
        return true;
    case STOP:
        return (machine->pickle->root = pop(machine)) != NULL;
    case MARK:
        return append(machine, &machine->stack, NULL);
    case NONE:
    case BINFLOAT:
        return push_new(machine, (struct pickle_value){.kind = PICKLE_OTHER});
    case NEWTRUE:
    case NEWFALSE:
        return push_integer(machine, opcode == NEWTRUE, 8);
    case BININT:
    case BININT1:
    case BININT2:
        return push_integer(machine, operand, 4);
    case LONG1:
        return take_number(machine, operand, &number) && push_integer(machine, number, operand);
    case BINUNICODE:
    case SHORT_BINUNICODE:
        return push_string(machine, operand);
    case GLOBAL:
        for (int line = 0; line < 2; line++)
            if (!push_line(machine))
                return false;
        return push_global(machine);
    case STACK_GLOBAL:
        return push_global(machine);
    case REDUCE:
        return push_call(machine);
    case BINPERSID:
        return push_persistent(machine);
    case BUILD: /* an object's attributes are dropped */
        return pop(machine) != NULL;
    case EMPTY_DICT:
        return push_new(machine, (struct pickle_value){.kind = PICKLE_DICT});
    case EMPTY_LIST:
    case EMPTY_TUPLE:
        return push_new(machine, (struct pickle_value){.kind = PICKLE_SEQUENCE});
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return push_tuple(machine, opcode - TUPLE1 + 1);
    case TUPLE:
        return push_tuple(machine, UP_TO_MARK);
    case APPEND:
        return add_to_container(machine, 1);
    case SETITEM:
        return add_to_container(machine, 2);
    case APPENDS:
    case SETITEMS:
        return add_to_container(machine, UP_TO_MARK);
    case BINPUT:
    case LONG_BINPUT:
        return remember(machine, operand);
    case MEMOIZE:
        return remember(machine, machine->memo.count);
    case BINGET:
    case LONG_BINGET:
        return recall(machine, operand);
    }
    return FAIL(machine->error, "its pickle has the opcode 0x%02x, which plain weights do not need",
                opcode);
}

bool pickle_read(struct pickle *pickle, const uint8_t *bytes, size_t size,
                 bool (*allows)(const char *global), quern_error *error) {
    struct pickle_machine machine = {
        .pickle = pickle, .next = bytes, .end = bytes + size, .allows = allows, .error = error};
    bool ok = true;
    while (ok && !pickle->root) {
        uint64_t opcode, operand;
        ok = take_number(&machine, 1, &opcode) &&
             take_number(&machine, operand_bytes[opcode], &operand) &&
             step(&machine, (enum opcode)opcode, operand);
    }
    free((void *)machine.stack.values);
    free((void *)machine.memo.values);
    return ok;
}

void pickle_free(struct pickle *pickle) {
    while (pickle->newest) {
        struct pickle_value *value = pickle->newest;
        pickle->newest = value->older;
        free(value->text);
        free((void *)value->items);
        free(value);
    }
    pickle->root = NULL;
}

const struct pickle_value *pickle_item(const struct pickle_value *sequence, size_t index,
                                       enum pickle_kind kind) {
    bool found = sequence && sequence->kind == PICKLE_SEQUENCE && index < sequence->count &&
                 sequence->items[index]->kind == kind;
    return found ? sequence->items[index] : NULL;
}
