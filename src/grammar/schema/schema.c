/* Writes a rule for each conjunction that the schema leads to, one after another, so that neither
 * recursive schemas nor long chains of references deepen the stack. */
#include "grammar/schema/schema.h"

#include "quern_grammar.h"

/* A reply is matched against all the cases of a value at once, so there must not be many. */
enum { MAX_FORKS = 128 };

/* Each of these writes alternatives, with a bar before each. */

static void write_case(struct converter *converter, const struct conjunction *all) {
    write_gbnf(&converter->writer, " | @%d", rule_of(converter, all));
}

static void write_split(struct converter *converter, const struct conjunction *all,
                        const struct case_split *split) {
    size_t count = array_size(split->branches), forks = 0;
    for (size_t i = 0; split->is_condition && i < count && may_go_on(converter); i++) {
        struct conjunction branch = take_branch(converter, all, split, i);
        forks += !is_impossible(converter, &branch);
    }
    forks *= max_size(all->forks, 1);
    if (forks > (converter->is_frugal ? 0 : MAX_FORKS)) {
        cannot_enforce(converter, split->keyword, "it splits a value into too many cases");
        struct conjunction rest = *all;
        rest.is_open = true;
        rest.has_max_forks = true;
        decide(converter, &rest, split->mark);
        write_case(converter, &rest);
        return;
    }
    for (size_t i = 0; i < count && may_go_on(converter); i++) {
        struct conjunction branch = take_branch(converter, all, split, i);
        branch.forks = (unsigned)max_size(forks, all->forks);
        if (!split->is_condition || !is_impossible(converter, &branch))
            write_case(converter, &branch);
    }
}

static void write_listed(struct converter *converter, const struct conjunction *all,
                         struct listed listed) {
    unsigned types = 0;
    /* Rather than allow nothing, a loose conversion takes an enum that belies its own type. */
    int passes = converter->options.strict || all->count > 1 ? 1 : 2;
    for (int pass = 0; pass < passes && !types; pass++)
        for (size_t i = 0; i < listed.count; i++) {
            json_object *value = listed_value(listed, i);
            if (pass == 0 && !may_pass(converter, all, value, listed.source))
                continue;
            types |= type_of(value);
            if (!(type_of(value) & (TYPE_ARRAY | TYPE_OBJECT))) {
                write_scalar(converter, value, all->notation);
                continue;
            }
            struct conjunction one = pass ? (struct conjunction){.notation = all->notation} : *all;
            decide(converter, &one, (uintptr_t)listed.source);
            conjoin(converter, &one, schema_of_value(converter, value), false);
            write_case(converter, &one);
        }
    check_keywords(converter, all, types & ~(TYPE_ARRAY | TYPE_OBJECT));
}

static void write_types(struct converter *converter, const struct conjunction *all) {
    unsigned types = valid_types(all);
    check_keywords(converter, all, types);
    if (may_pass(converter, all, NULL, NULL))
        write_scalar(converter, NULL, all->notation);
    for (int truth = 0; types & TYPE_BOOLEAN && truth < 2; truth++) {
        const char *key = truth ? "true" : "false";
        json_object *value = memo_find(converter, key);
        value = value ? value : memo_add(converter, key, json_object_new_boolean(truth));
        if (may_pass(converter, all, value, NULL))
            write_scalar(converter, value, all->notation);
    }
    if (types & TYPE_NUMBER)
        write_numbers(converter, all);
    if (types & TYPE_STRING)
        write_strings(converter, all);
    if (types & TYPE_ARRAY)
        write_arrays(converter, all);
    if (types & TYPE_OBJECT)
        write_objects(converter, all);
}

/* The empty class matches nothing, and the grammar drops whatever would need it. */
static void write_rule(struct converter *converter, size_t number) {
    struct conjunction all = converter->rules[number];
    struct listed listed;
    struct case_split split;
    write_gbnf(&converter->writer, "@%zu ::= []", number);
    if (!valid_types(&all))
        write_gbnf(&converter->writer, " # no value passes");
    else if (find_split(converter, &all, &split))
        write_split(converter, &all, &split);
    else if (find_listed(&all, &listed))
        write_listed(converter, &all, listed);
    else
        write_types(converter, &all);
    write_gbnf(&converter->writer, "\n");
}

/* White space is bounded, since a model that may not write what it wants often writes that. */
static void write_rules(struct converter *converter) {
    struct gbnf_writer *writer = &converter->writer;
    enum notation notation = converter->options.notation;
    struct conjunction root = {.notation = notation,
                               .excluded_types = notation ? TYPE_ANY & ~TYPE_OBJECT : 0};
    conjoin(converter, &root, converter->root, false);
    write_gbnf(writer, "@ ::= @%d\n", rule_of(converter, &root));
    write_gbnf(writer, "@ws ::= ([ \\t]{1,2} | \" \"? (\"\\r\"? \"\\n\"){1,2} [ \\t]{0,80})?\n"
                       "@comma ::= @ws \",\" @ws\n"
                       "@colon ::= \" \"? \":\" @ws\n"
                       "@hex ::= [0-9a-fA-F]\n"
                       "@char ::= [^\"\\\\\\x00-\\x1f] | [\\\\] ([\"\\\\/bfnrt] | \"u\" @code)\n"
                       "@code ::= [0-9a-cefA-CEF] @hex{3} | [dD] [0-7] @hex{2} |\n"
                       "    [dD] [89abAB] @hex{2} [\\\\] \"u\" [dD] [c-fC-F] @hex{2}\n");
    for (size_t i = 0; i < converter->rule_count && may_go_on(converter); i++)
        write_rule(converter, i);
    write_regex_rules(converter);
}

/* A loose conversion that passes a limit tries again, and enforces less. */
void write_schema_rules(struct gbnf_writer *writer, json_object *schema,
                        struct schema_options options) {
    quern_error cause;
    size_t start = writer->text.size;
    for (int attempt = 0; !writer->failed; attempt++) {
        struct converter converter = {
            .writer = {.text = writer->text, .name = writer->name, .error = &cause},
            .root = schema,
            .options = options,
            .is_frugal = attempt > 0,
            .automata = {.name = writer->name, .error = &cause}};
        converter.writer.text.size = start;
        if (regexes_open(&converter.regexes, &converter.writer.failed, &cause))
            write_rules(&converter);
        writer->text = converter.writer.text;
        converter_free(&converter);
        if (!converter.writer.failed)
            return;
        if (options.strict || attempt > 0 || cause.out_of_memory)
            writer->failed = !FAIL_WITH(writer->error, &cause);
    }
}

static json_object *read_schema(const char *schema, quern_error *error) {
    struct slice text = {.data = schema, .size = strnlen(schema, MAX_GRAMMAR_SIZE + 1)};
    bool valid = true;
    json_object *root = NULL;
    if (text.size > MAX_GRAMMAR_SIZE)
        error_set(error, "it is larger than %zu MiB", MAX_GRAMMAR_SIZE >> 20);
    else if (text.size && (utf8_run_end(text, 0, &valid) < text.size || !valid))
        error_set(error, "it is not UTF-8");
    else
        root = json_parse(text.data, text.size, error);
    if (!root || type_of(root) == TYPE_OBJECT)
        return root;
    error_set(error, "it is not an object");
    json_object_put(root);
    return NULL;
}

char *quern_schema_rules(const char *schema, const char *name, bool strict, quern_error *error) {
    json_object *root = read_schema(schema, error);
    struct gbnf_writer writer = {.name = name, .failed = !root, .error = error};
    write_schema_rules(&writer, root, (struct schema_options){.strict = strict});
    json_object_put(root);
    if (writer.failed) {
        buffer_free(&writer.text);
        error_prefix(error, "the JSON schema");
    }
    return writer.text.data;
}
