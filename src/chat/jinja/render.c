/* Walks a template's tree. */
#include "chat/jinja/syntax.h"

struct scope {
    struct jinja *jinja;
    struct scope *outer;
    struct list variables;
    bool is_captured; /* a macro sees it */
};

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

static struct value evaluate(struct scope *scope, const struct jinja_node *node);
static enum flow execute(struct scope *scope, const struct jinja_node *node,
                         struct text_writer *out);

/* Not on the stack, since a macro may outlive the scope that it sees. */
static struct scope *scope_in(struct scope *outer) {
    struct jinja *jinja = outer->jinja;
    struct scope *scope = jinja->spare_scopes;
    if (scope)
        jinja->spare_scopes = scope->outer;
    else
        scope = jinja_alloc(jinja, sizeof *scope);
    scope->jinja = jinja;
    scope->outer = outer;
    return scope;
}

/* Templates that look through all messages for each one would else take quadratic memory. */
static void scope_release(struct scope *scope) {
    if (scope->is_captured)
        return;
    scope->variables.count = 0;
    scope->outer = scope->jinja->spare_scopes;
    scope->jinja->spare_scopes = scope;
}

static struct value make_macro(struct scope *scope, const struct jinja_node *definition) {
    for (struct scope *seen = scope; seen && !seen->is_captured; seen = seen->outer)
        seen->is_captured = true;
    return (struct value){.kind = VALUE_MACRO, .macro = {.definition = definition, .scope = scope}};
}

static struct value look_up(struct scope *scope, struct value name) {
    for (; scope; scope = scope->outer) {
        const struct value *found = dict_find(scope->jinja, &scope->variables, name);
        if (found)
            return *found;
        jinja_spend(scope->jinja, 1);
    }
    const struct builtin *function = builtin_find(jinja_functions, name.text);
    return function ? (struct value){.kind = VALUE_BUILTIN, .bound = {function, NULL}}
                    : (struct value){.text = name.text};
}

static struct value capture(struct scope *scope, const struct jinja_node *body) {
    struct text_writer *out = writer_new(scope->jinja);
    execute(scope, body, out);
    return text_value(writer_text(out));
}

/* Calls */

static struct value call_macro(struct value macro, const struct invocation *call) {
    struct jinja *jinja = call->jinja;
    const struct jinja_node *definition = macro.macro.definition;
    struct scope *scope = scope_in(macro.macro.scope);
    list_extend(jinja, &scope->variables, call->keywords);
    size_t index = 0, named = dict_find(jinja, &call->keywords, string_value("caller")) != NULL;
    for (const struct jinja_node *parameter = definition->a; parameter;
         parameter = parameter->next) {
        struct value name = parameter->value;
        if (index < call->positional.count)
            dict_set(jinja, &scope->variables, name, call->positional.items[index++]);
        else if (dict_find(jinja, &call->keywords, name))
            named++;
        else
            dict_set(jinja, &scope->variables, name,
                     parameter->a ? evaluate(scope, parameter->a)
                                  : (struct value){.text = name.text});
    }
    if (index < call->positional.count || named < call->keywords.count / 2)
        jinja_fail(jinja, "the macro '%.*s' got an argument that it does not take",
                   SHOWN(definition->value.text));
    return capture(scope, definition->b);
}

/* Not inlined, so that only calls pay for the room on the stack. */
__attribute__((noinline)) static struct value call_with(struct scope *scope,
                                                        const struct jinja_node *node,
                                                        struct value callee, struct value self) {
    struct jinja *jinja = scope->jinja;
    struct value room[2][4];
    struct invocation call = {
        .jinja = jinja, .self = self, .positional = {room[0], 0, 4}, .keywords = {room[1], 0, 4}};
    for (const struct jinja_node *argument = node->b; argument; argument = argument->next) {
        if (argument->kind == NODE_KEYWORD)
            dict_set(jinja, &call.keywords, argument->value, evaluate(scope, argument->a));
        else
            list_add(jinja, &call.positional, evaluate(scope, argument));
    }
    if (node->c)
        dict_set(jinja, &call.keywords, node->c->value, evaluate(scope, node->c));
    jinja->line = node->line;
    if (callee.kind == VALUE_MACRO)
        return call_macro(callee, &call);
    if (callee.kind != VALUE_BUILTIN)
        value_refuse(jinja, callee, "a function");
    if (callee.bound.self)
        call.self = *callee.bound.self;
    return builtin_call(callee.bound.builtin, call);
}

/* Expressions */

static struct value make_container(struct scope *scope, const struct jinja_node *node) {
    struct value container = container_new(scope->jinja, node->value.kind);
    for (const struct jinja_node *item = node->a; item; item = item->next) {
        struct value value = evaluate(scope, item);
        if (container.kind == VALUE_DICT) {
            item = item->next;
            dict_set(scope->jinja, container.list, value, evaluate(scope, item));
        } else {
            list_add(scope->jinja, container.list, value);
        }
    }
    return container;
}

/* The kinds of node that begin by evaluating their part a. */
static struct value apply(struct scope *scope, const struct jinja_node *node, struct value a) {
    struct jinja *jinja = scope->jinja;
    struct value b[3];
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return value_attribute(jinja, a, node->value.text);
    case NODE_ITEM:
        return value_item(jinja, a, evaluate(scope, node->b));
    case NODE_SLICE:
        b[0] = evaluate(scope, node->b);
        b[1] = evaluate(scope, node->b->next);
        b[2] = evaluate(scope, node->b->next->next);
        return value_slice(jinja, a, b[0], b[1], b[2]);
    case NODE_CALL:
        return call_with(scope, node, a, UNDEFINED);
    case NODE_FILTER:
    case NODE_TEST:
        if (!node->builtin)
            builtin_require(jinja, node->kind == NODE_TEST ? jinja_tests : jinja_filters,
                            node->value.text);
        return call_with(scope, node,
                         (struct value){.kind = VALUE_BUILTIN, .bound = {node->builtin, NULL}}, a);
    case NODE_OPERATION:
        return value_operate(jinja, node->operation, a, evaluate(scope, node->b));
    case NODE_NOT:
        return bool_value(!value_truth(a));
    case NODE_CONDITIONAL:
        return evaluate(scope, value_truth(a) ? node->b : node->c);
    default:
        return value_truth(a) == (node->kind == NODE_AND) ? evaluate(scope, node->b) : a;
    }
}

static struct value evaluate(struct scope *scope, const struct jinja_node *node) {
    struct jinja *jinja = scope->jinja;
    int outer_line = jinja->line;
    jinja->line = node->line;
    jinja_descend(jinja);
    struct value value;
    if (node->kind == NODE_CONSTANT)
        value = node->value;
    else if (node->kind == NODE_NAME)
        value = look_up(scope, node->value);
    else if (node->kind == NODE_CONTAINER)
        value = make_container(scope, node);
    else if (node->kind == NODE_CAPTURE)
        value = capture(scope_in(scope), node->a);
    else if (node->kind == NODE_MACRO)
        value = make_macro(scope, node);
    else
        value = apply(scope, node, evaluate(scope, node->a));
    jinja_ascend(jinja);
    jinja->line = outer_line;
    return value;
}

/* Statements */

static void assign(struct scope *scope, const struct jinja_node *target, struct value value) {
    struct jinja *jinja = scope->jinja;
    jinja_descend(jinja);
    if (target->kind == NODE_NAME) {
        dict_set(jinja, &scope->variables, target->value, value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        struct value owner = evaluate(scope, target->a);
        if (owner.kind != VALUE_NAMESPACE)
            value_refuse(jinja, owner, "a namespace");
        dict_set(jinja, owner.list, target->value, value);
    } else if (target->kind == NODE_CONTAINER && target->value.kind == VALUE_TUPLE) {
        struct list items = value_items(jinja, value);
        size_t count = 0;
        for (target = target->a; target && count < items.count; target = target->next)
            assign(scope, target, items.items[count++]);
        if (target || count < items.count)
            jinja_fail(jinja, "%zu values do not fit the names to unpack them to", items.count);
    } else {
        jinja_fail(jinja, "only a name can be assigned to");
    }
    jinja_ascend(jinja);
}

static struct list items_to_visit(struct scope *scope, const struct jinja_node *each) {
    struct list all = value_items(scope->jinja, evaluate(scope, each->b)), chosen = {0};
    for (size_t i = 0; each->c && i < all.count; i++) {
        assign(scope, each->a, all.items[i]);
        if (value_truth(evaluate(scope, each->c)))
            list_add(scope->jinja, &chosen, all.items[i]);
    }
    return each->c ? chosen : all;
}

static enum flow execute_for(struct scope *outer, const struct jinja_node *node,
                             struct text_writer *out) {
    struct scope *scope = scope_in(outer);
    struct loop *loop = jinja_alloc(scope->jinja, sizeof *loop);
    loop->items = items_to_visit(scope, node->a);
    bool has_finished_one = false;
    for (enum flow flow = FLOW_ON; flow != FLOW_BREAK && loop->index < loop->items.count;
         loop->index++) {
        scope->variables.count = 0;
        scope->jinja->line = node->line;
        assign(scope, node->a->a, loop->items.items[loop->index]);
        dict_set(scope->jinja, &scope->variables, string_value("loop"),
                 (struct value){.kind = VALUE_LOOP, .loop = loop});
        flow = execute(scope, node->b, out);
        has_finished_one |= flow == FLOW_ON;
    }
    scope->variables.count = 0;
    enum flow flow = has_finished_one ? FLOW_ON : execute(scope, node->c, out);
    scope_release(scope);
    return flow;
}

static enum flow execute_with(struct scope *outer, const struct jinja_node *node,
                              struct text_writer *out) {
    struct scope *scope = scope_in(outer);
    for (const struct jinja_node *set = node->a; set; set = set->next)
        assign(scope, set->a, evaluate(outer, set->b));
    return execute(scope, node->b, out);
}

static enum flow execute(struct scope *scope, const struct jinja_node *node,
                         struct text_writer *out) {
    struct jinja *jinja = scope->jinja;
    enum flow flow = FLOW_ON;
    jinja_descend(jinja);
    for (; node && flow == FLOW_ON; node = node->next) {
        jinja->line = node->line;
        if (node->kind == NODE_OUTPUT)
            write_text(out, value_str(jinja, evaluate(scope, node->a)));
        else if (node->kind == NODE_SET)
            assign(scope, node->a, evaluate(scope, node->b));
        else if (node->kind == NODE_IF)
            flow = execute(scope, value_truth(evaluate(scope, node->a)) ? node->b : node->c, out);
        else if (node->kind == NODE_FOR)
            flow = execute_for(scope, node, out);
        else if (node->kind == NODE_WITH)
            flow = execute_with(scope, node, out);
        else
            flow = node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
    jinja_ascend(jinja);
    return flow;
}

struct value jinja_render(struct jinja *jinja, const struct jinja_node *body,
                          struct value variables) {
    struct scope given = {.jinja = jinja, .variables = *variables.list};
    struct value text = capture(scope_in(&given), body);
    jinja->line = 0;
    return text;
}
