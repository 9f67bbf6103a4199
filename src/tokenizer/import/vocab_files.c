/* Folders from before tokenizer.json, with vocab.txt, or with vocab.json and merges.txt. */
#include "tokenizer/import/import.h"

#include "base/text_file.h"

/* Ends the next line in place, before any trailing spaces. Returns NULL after the last. */
static char *next_line(char **rest) {
    char *line = *rest && **rest ? cut_field(rest, '\n') : NULL;
    for (size_t size = line ? strlen(line) : 0; size && strchr(" \t\r", line[size - 1]);)
        line[--size] = '\0';
    return line;
}

static char *read_lines(struct importer *importer, const char *name) {
    if (!importer_read_source(importer, name))
        return NULL;
    text_tidy(&importer->file);
    char *text = importer->file.data;
    return text_check_no_nul(text, importer->file.size, "the file", importer->error) ? text : NULL;
}

static bool read_wordpiece(struct importer *importer, json_object *model) {
    json_object *vocab = json_member(model, "vocab", json_type_object);
    char *rest = read_lines(importer, "vocab.txt"), *line;
    bool ok = rest != NULL;
    for (int id = 0; ok && (line = next_line(&rest)); id++)
        ok = importer_put(importer, vocab, line, json_object_new_int(id));
    const char *unknown = importer_token_name(importer, SPECIAL_UNK);
    return ok && importer_put(importer, model, "unk_token",
                              json_object_new_string(
                                  unknown ? unknown : importer->class->tokens[SPECIAL_UNK]));
}

static bool read_bpe(struct importer *importer, json_object *model) {
    json_object *vocab, *merges = json_member(model, "merges", json_type_array);
    char *rest = read_lines(importer, "merges.txt"), *line;
    bool ok = rest != NULL;
    while (ok && (line = next_line(&rest)))
        ok = !*line || starts_with(line, "#version") ||
             importer_put(importer, merges, NULL, json_object_new_string(line));
    return ok && importer_read_json(importer, "vocab.json", &vocab) &&
           importer_put(importer, model, "vocab", vocab);
}

bool importer_refuse_class(const struct importer *importer) {
    const char *name = importer_class_name(importer);
    return FAIL(
        importer->error,
        "there is no tokenizer.json, and the rules of %s are unknown; to write one, load the "
        "tokenizer with transformers and call save_pretrained",
        name ? name : "this tokenizer");
}

bool import_vocab_files(struct importer *importer) {
    bool is_bert = importer->class->pipeline == PIPELINE_BERT;
    if (!is_bert && importer->class->pipeline != PIPELINE_BYTE_LEVEL)
        return importer_refuse_class(importer);
    const char *vocabulary = is_bert ? "vocab.txt" : "vocab.json";
    if (!importer_has(importer, vocabulary))
        return FAIL(importer->error, "there is no tokenizer.json or %s", vocabulary);
    const char *empty =
        is_bert ? "{\"type\":\"WordPiece\",\"vocab\":{}}" : "{\"type\":\"BPE\",\"merges\":[]}";
    json_object *model = json_parse(empty, strlen(empty), importer->error);
    return model && importer_put(importer, importer->tokenizer, "model", model) &&
           (is_bert ? read_wordpiece(importer, model) : read_bpe(importer, model)) &&
           importer_use_class_steps(importer);
}
