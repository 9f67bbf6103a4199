/* BPE's merges, from tokenizer.json. */
#include "tokenizer/import/import.h"

/* The score of a token that no merge makes. */
#define UNMERGED_SCORE (-1e9f)

struct merge_table {
    json_object *vocab;
    struct buffer text; /* "LEFT RIGHT" for each merge, end to end */
    struct meta_string *merges;
    size_t count;
};

/* A merge is "LEFT RIGHT" or ["LEFT", "RIGHT"]. */
static bool read_pair(json_object *merge, struct slice halves[2]) {
    if (json_object_is_type(merge, json_type_string)) {
        const char *text = json_object_get_string(merge), *space = strchr(text, ' ');
        halves[0] = (struct slice){text, strcspn(text, " ")};
        halves[1] = slice_of(space ? space + 1 : "");
        return halves[0].size && halves[1].size;
    }
    if (!json_object_is_type(merge, json_type_array) || json_object_array_length(merge) != 2)
        return false;
    for (size_t i = 0; i < 2; i++)
        halves[i] = slice_of_string(json_object_array_get_idx(merge, i));
    return halves[0].size && halves[1].size;
}

static bool add_merge(struct importer *importer, const struct slice halves[2],
                      struct merge_table *table) {
    struct buffer *text = &table->text;
    size_t start = text->size;
    if (!buffer_append(text, halves[0].data, halves[0].size, importer->error) ||
        !buffer_append(text, halves[1].data, halves[1].size, importer->error))
        return false;
    json_object *id = json_member(table->vocab, text->data + start, json_type_int);
    if (!id)
        return FAIL(importer->error, "a merge makes \"%.100s\", which is not in the vocabulary",
                    text->data + start);
    /* No space reaches BPE, so a merge that holds one is never made. */
    bool has_space = strchr(text->data + start, ' ') != NULL;
    text->size = has_space ? start : start + halves[0].size;
    if (has_space)
        return true;
    struct imported_token *result = &importer->tokens[json_object_get_int(id)];
    if (result->score == UNMERGED_SCORE)
        result->score = -(float)table->count;
    table->merges[table->count++].size = halves[0].size + 1 + halves[1].size;
    return buffer_append(text, " ", 1, importer->error) &&
           buffer_append(text, halves[1].data, halves[1].size, importer->error);
}

static bool read_merges(struct importer *importer, json_object *list, struct merge_table *table) {
    for (size_t id = 0; id < importer->token_count; id++)
        importer->tokens[id].score = UNMERGED_SCORE;
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        struct slice halves[2];
        if (!read_pair(json_object_array_get_idx(list, i), halves))
            return FAIL(importer->error, "merge %zu is not a pair of tokens", i);
        if (!add_merge(importer, halves, table))
            return false;
    }
    return true;
}

bool import_merges(struct importer *importer) {
    json_object *list = json_member(importer->model, "merges", json_type_array);
    if (!list)
        return FAIL(importer->error, "the model has no \"merges\"");
    struct merge_table table = {.vocab = json_member(importer->model, "vocab", json_type_object)};
    table.merges = mem_alloc(json_object_array_length(list), sizeof *table.merges, importer->error);
    bool ok = table.merges && read_merges(importer, list, &table) &&
              importer_set_strings(importer, "tokenizer.ggml.merges", table.text.data, table.merges,
                                   table.count);
    buffer_free(&table.text);
    free(table.merges);
    return ok;
}
