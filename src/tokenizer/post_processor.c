#include "tokenizer/post_processor.h"

#include "base/memory.h"

struct token_template pair_template(quern_token bos, quern_token eos, quern_token separator,
                                    bool has_types) {
    quern_token items[] = {bos, FIRST_TEXT, eos, separator, SECOND_TEXT, eos};
    struct token_template template = {0};
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        if (items[i] == SECOND_TEXT)
            template.second_type = template.count;
        if (items[i] != QUERN_NO_TOKEN)
            template.items[template.count++] = items[i];
    }
    if (!has_types)
        template.second_type = template.count;
    return template;
}

struct processor_reader {
    size_t token_count;
    struct post_processor *templates;
    quern_error *error;
};

/* Reads an id from a list that must end with it. */
static bool read_id(const struct processor_reader *reader, json_object *list, size_t index,
                    quern_token *id) {
    json_object *number = list && json_object_array_length(list) == index + 1
                              ? json_object_array_get_idx(list, index)
                              : NULL;
    *id = json_object_get_int(number);
    return (json_object_is_type(number, json_type_int) && (size_t)*id < reader->token_count) ||
           FAIL(reader->error, "a special token must be one id of the vocabulary");
}

static bool read_item(const struct processor_reader *reader, json_object *processor,
                      json_object *item, struct token_template *template) {
    json_object *text = json_member(item, "Sequence", json_type_object);
    json_object *node = text ? text : json_member(item, "SpecialToken", json_type_object);
    const char *name = json_member_string(node, "id");
    if (!name || template->count == MAX_TEMPLATE_ITEMS)
        return FAIL(reader->error, "a template must list at most %d texts and special tokens",
                    MAX_TEMPLATE_ITEMS);
    int type = json_object_get_int(json_member(node, "type_id", json_type_int));
    if (type == 0 && template->second_type == template->count)
        template->second_type++;
    quern_token *place = &template->items[template->count++];
    *place = strcmp(name, "A") == 0 ? FIRST_TEXT : SECOND_TEXT;
    json_object *definitions = json_member(processor, "special_tokens", json_type_object);
    json_object *definition = json_member(definitions, name, json_type_object);
    return text || read_id(reader, json_member(definition, "ids", json_type_array), 0, place);
}

static bool read_template(const struct processor_reader *reader, json_object *processor,
                          const char *key, struct token_template *template) {
    json_object *items = json_member(processor, key, json_type_array);
    *template = (struct token_template){0};
    for (size_t i = 0; items && i < json_object_array_length(items); i++)
        if (!read_item(reader, processor, json_object_array_get_idx(items, i), template))
            return false;
    return true;
}

static bool read_templates(const struct processor_reader *reader, json_object *processor) {
    struct token_template *single = &reader->templates->single;
    if (!read_template(reader, processor, "single", single) ||
        !read_template(reader, processor, "pair", &reader->templates->pair))
        return false;
    size_t before = single->items[0] < 0 ? 0 : single->items[1] < 0 ? 1 : 2;
    return (single->items[before] == FIRST_TEXT && single->count <= before + 2) ||
           FAIL(reader->error, "there may be at most two tokens before a text, and one after it");
}

/* BERT puts one separator between two texts, and RoBERTa two, with no token types. */
static bool read_markers(const struct processor_reader *reader, json_object *processor,
                         bool is_bert) {
    quern_token start, end;
    if (!read_id(reader, json_member(processor, "cls", json_type_array), 1, &start) ||
        !read_id(reader, json_member(processor, "sep", json_type_array), 1, &end))
        return false;
    reader->templates->single = (struct token_template){{start, FIRST_TEXT, end}, 3, 3};
    reader->templates->pair = pair_template(start, end, is_bert ? QUERN_NO_TOKEN : end, is_bert);
    return true;
}

static bool read_processor(const struct processor_reader *reader, json_object *processor) {
    const char *type = json_member_string(processor, "type");
    json_object *sequence = json_member(processor, "processors", json_type_array);
    for (size_t i = 0; sequence && i < json_object_array_length(sequence); i++)
        if (!read_processor(reader, json_object_array_get_idx(sequence, i)))
            return false;
    if (!type || sequence || strcmp(type, "ByteLevel") == 0)
        return true;
    bool is_template = strcmp(type, "TemplateProcessing") == 0;
    bool is_bert = strcmp(type, "BertProcessing") == 0;
    if (!is_template && !is_bert && strcmp(type, "RobertaProcessing") != 0)
        return FAIL(reader->error, "the post_processor %s is not supported", type);
    return (is_template ? read_templates(reader, processor)
                        : read_markers(reader, processor, is_bert)) ||
           FAIL_IN(reader->error, "the post_processor %s", type);
}

bool post_processor_from_json(json_object *root, size_t token_count,
                              struct post_processor *templates, quern_error *error) {
    *templates = (struct post_processor){0};
    return read_processor(&(struct processor_reader){token_count, templates, error},
                          json_member(root, "post_processor", json_type_object));
}
