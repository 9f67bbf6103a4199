/* One tool call in any of the models' syntaxes: its name, and then its arguments. */
#include "chat/reply/calls/calls.h"

enum { MAX_EXAMPLE_DEPTH = 4 };

bool assume_no_arguments(struct scanner *scanner, struct tool_call *call) {
    return !(call->tool && array_size(member_of(call->tool->parameters, "required"))) &&
           read_json_text(scanner, slice_of("{}"), &call->arguments);
}

/* Envelopes */

/* Some models write the arguments as JSON in a string, or none as null or an empty list. */
static bool read_enveloped_arguments(struct scanner *scanner, json_object **arguments) {
    json_object *given = NULL;
    bool ok = read_json_value(scanner, &given);
    bool is_string = json_object_is_type(given, json_type_string);
    if (!given || (is_string && !slice_of_string(given).size) ||
        (json_object_is_type(given, json_type_array) && !array_size(given)))
        ok = ok && read_json_text(scanner, slice_of("{}"), arguments);
    else if (is_string)
        ok = ok && read_json_text(scanner, slice_of_string(given), arguments);
    else
        *arguments = json_object_get(given);
    json_object_put(given);
    return ok && json_object_is_type(*arguments, json_type_object);
}

static bool read_enveloped_name(struct scanner *scanner, bool is_marked, struct tool_call *call) {
    if (!read_json_value(scanner, &call->name) ||
        !json_object_is_type(call->name, json_type_string))
        return false;
    struct slice name = slice_of_string(call->name);
    call->tool = find_tool(scanner->reply, name);
    return call->tool ||
           (is_marked && name.size && name.size <= MAX_NAME && strlen(name.data) == name.size);
}

/* `own` is the syntax's spelling, and may be empty. */
static bool is_among(const struct buffer *key, const char *one, const char *other,
                     const char *own) {
    struct slice text = slice_of_buffer(key);
    return slice_equals(text, slice_of(one)) || slice_equals(text, slice_of(other)) ||
           (*own && slice_equals(text, slice_of(own)));
}

/* Any other field may be an argument that a misplaced brace left outside, and so is a fault. */
static bool read_envelope(struct scanner *scanner, bool is_marked, bool is_inner,
                          struct tool_call *call) {
    const struct call_syntax *syntax = scanner->syntax;
    struct buffer key = {0};
    bool ok = take_after_blanks(scanner, "{"), has_more = true;
    while (ok && has_more && !take_after_blanks(scanner, "}")) {
        json_object *label = NULL;
        ok = read_json_key(scanner, &key);
        skip_blanks(scanner);
        if (ok && slice_equals(slice_of_buffer(&key), slice_of("function")) && peek(scanner) == '{')
            ok = !is_inner && read_envelope(scanner, is_marked, true, call);
        else if (ok && is_among(&key, "name", "function", syntax->name_key))
            ok = !call->name && read_enveloped_name(scanner, is_marked, call);
        else if (ok && is_among(&key, "arguments", "parameters", syntax->arguments_key))
            ok = !call->arguments && read_enveloped_arguments(scanner, &call->arguments);
        else
            ok = ok && is_among(&key, "type", "id", syntax->id_key) &&
                 read_json_value(scanner, &label) &&
                 (strcmp(key.data, "type") != 0 || strcmp(json_name(label), "function") == 0);
        json_object_put(label);
        if (ok && !(has_more = take_after_blanks(scanner, ","))) {
            skip_blanks(scanner);
            /* The closing tag shows that only the last brace was forgotten. */
            ok = take(scanner, "}") || (call->arguments && comes_next(scanner, syntax->close));
        }
    }
    buffer_free(&key);
    return ok;
}

static enum call_outcome read_enveloped_call(struct scanner *scanner, bool is_marked,
                                             struct tool_call *call) {
    if (peek(scanner) != '{')
        return NO_CALL;
    bool ok = read_envelope(scanner, is_marked, false, call) && call->name;
    if (ok && is_marked && !call->arguments)
        assume_no_arguments(scanner, call);
    return ok && call->arguments ? WHOLE_CALL : is_marked || call->tool ? BROKEN_CALL : NO_CALL;
}

/* Calls that start with a name */

static bool read_arguments(struct scanner *scanner, struct tool_call *call) {
    scanner->is_ambiguous = false;
    enum body body = scanner->syntax->body;
    bool ok = (body == BODY_TAGS       ? read_tag_arguments
               : body == BODY_ELEMENTS ? read_element_arguments
               : body == BODY_KEYWORDS ? read_keyword_arguments
                                       : read_json_object)(scanner, &call->arguments);
    return ok && !scanner->is_ambiguous;
}

/* Where a syntax has no separator, the arguments must start. */
static bool take_end_of_name(struct scanner *scanner) {
    const struct call_syntax *syntax = scanner->syntax;
    if (syntax->separator[strspn(syntax->separator, " \n")])
        return take_after_blanks(scanner, syntax->separator);
    skip_blanks(scanner);
    return has_tags(syntax)
               ? comes_next(scanner, syntax->key_open) || comes_next(scanner, inner_close(syntax))
               : peek(scanner) == '{';
}

static enum call_outcome read_named_call(struct scanner *scanner, bool is_marked,
                                         struct tool_call *call) {
    const struct call_syntax *syntax = scanner->syntax;
    if (*syntax->head ? !take(scanner, syntax->head) : !is_marked)
        return NO_CALL;
    skip_blanks(scanner);
    if (!take_name(scanner, call) || !(is_marked || call->tool))
        return NO_CALL;
    if (take(scanner, syntax->id))
        take_word(scanner, ENDS_NAME);
    if (!take_end_of_name(scanner))
        return call->tool ? BROKEN_CALL : NO_CALL;
    scanner->at -= syntax->body == BODY_BARE; /* its separator is the object's brace */
    size_t start = scanner->at;
    if (read_arguments(scanner, call))
        return WHOLE_CALL;
    if (!has_raw_strings(syntax) || scanner->example_depth || scanner->ending != REPLY_ENDED_TURN)
        return BROKEN_CALL;

    /* What seemed to start an example in a value may have taken this call's own end. With a
     * declared name, it may instead be a new start, so the call stays broken. */
    json_object_put(call->arguments);
    call->arguments = NULL;
    scanner->at = start;
    scanner->only_declared_examples = true;
    bool ok = read_arguments(scanner, call);
    scanner->only_declared_examples = false;
    return ok ? WHOLE_CALL : BROKEN_CALL;
}

/* Moves past a whole call that lies inside a raw string. */
static bool skip_example(struct scanner *scanner) {
    const struct call_syntax *syntax = scanner->syntax;
    if (scanner->example_depth == MAX_EXAMPLE_DEPTH || !comes_next(scanner, inner_open(syntax)))
        return false;
    struct scanner inner = *scanner;
    struct tool_call example = {0};
    inner.example_depth++;
    bool is_marked = !*syntax->head && take(&inner, syntax->open);
    bool is_whole =
        read_call(&inner, is_marked || !scanner->only_declared_examples, &example) == WHOLE_CALL &&
        (example.tool || !scanner->only_declared_examples) &&
        (*syntax->foot || take(&inner, syntax->close));
    call_release(&example);
    scanner->ran_out = inner.ran_out;
    if (is_whole)
        scanner->at = inner.at;
    return is_whole;
}

enum call_outcome read_call(struct scanner *scanner, bool is_marked, struct tool_call *call) {
    scanner->tool = NULL;
    scanner->skip_example = skip_example;
    scanner->has_python_escapes = scanner->syntax->has_python_escapes;
    return scanner->syntax->body == BODY_ENVELOPE ? read_enveloped_call(scanner, is_marked, call)
                                                  : read_named_call(scanner, is_marked, call);
}
