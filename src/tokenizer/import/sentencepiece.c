/* SentencePiece's tokenizer.model, a protocol buffer. */
#include "tokenizer/import/import.h"

#include "base/bytes.h"
#include "tokenizer/charsmap.h"

/* A field's number and wire type, as they come before its value. */
enum wire_type { WIRE_NUMBER, WIRE_FIXED64, WIRE_BYTES, WIRE_FIXED32 = 5 };
#define TAG(number, wire_type) ((number) << 3 | (wire_type))

enum tag {
    MODEL_PIECE = TAG(1, WIRE_BYTES),
    MODEL_TRAINER = TAG(2, WIRE_BYTES),
    MODEL_NORMALIZER = TAG(3, WIRE_BYTES),
    PIECE_NAME = TAG(1, WIRE_BYTES),
    PIECE_SCORE = TAG(2, WIRE_FIXED32),
    PIECE_TYPE = TAG(3, WIRE_NUMBER), /* with GGUF's values */
    TRAINER_ALGORITHM = TAG(3, WIRE_NUMBER),
    TRAINER_SPACE_AS_SUFFIX = TAG(24, WIRE_NUMBER),
    TRAINER_UNKNOWN = TAG(45, WIRE_BYTES),
    TRAINER_BOS = TAG(46, WIRE_BYTES),
    TRAINER_EOS = TAG(47, WIRE_BYTES),
    NORMALIZER_CHARSMAP = TAG(2, WIRE_BYTES),
    NORMALIZER_SPACE_PREFIX = TAG(3, WIRE_NUMBER),
    NORMALIZER_TRIM_SPACES = TAG(4, WIRE_NUMBER),
    NORMALIZER_MARK_SPACES = TAG(5, WIRE_NUMBER),
};

enum { TRAINED_UNIGRAM = 1, TRAINED_BPE };

struct proto_field {
    uint64_t tag, number;
    struct slice bytes;
};

static bool read_number(struct slice *rest, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 64 && rest->size; shift += 7) {
        uint8_t byte = (uint8_t)rest->data[0];
        *rest = slice_range(*rest, 1, rest->size);
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Takes the next field from a message. Leaves the message as it is if there is no whole one. */
static bool read_field(struct slice *message, struct proto_field *field) {
    struct slice rest = *message;
    if (!read_number(&rest, &field->tag))
        return false;
    uint64_t type = field->tag & 7, size = type == WIRE_FIXED32 ? 4 : type == WIRE_FIXED64 ? 8 : 0;
    if (!size && !(type == WIRE_NUMBER && read_number(&rest, &field->number)) &&
        !(type == WIRE_BYTES && read_number(&rest, &size)))
        return false;
    if (size > rest.size)
        return false;
    field->bytes = slice_range(rest, 0, size);
    *message = slice_range(rest, size, rest.size);
    return true;
}

/* The last field with that tag, or else the default. */
static struct proto_field field_of(struct slice message, enum tag tag, struct proto_field value) {
    for (struct proto_field field = {0}; read_field(&message, &field);)
        if (field.tag == tag)
            value = field;
    return value;
}

static uint64_t number_of(struct slice message, enum tag tag, uint64_t usual) {
    return field_of(message, tag, (struct proto_field){.number = usual}).number;
}

static struct slice bytes_of(struct slice message, enum tag tag, const char *usual) {
    return field_of(message, tag, (struct proto_field){.bytes = slice_of(usual)}).bytes;
}

/* Appends the pieces, less the first `skipped`. */
static bool place_pieces(struct importer *importer, struct slice model, size_t skipped) {
    size_t seen = 0;
    for (struct proto_field field; read_field(&model, &field);) {
        if (field.tag != MODEL_PIECE || seen++ < skipped)
            continue;
        struct slice score = bytes_of(field.bytes, PIECE_SCORE, "");
        uint64_t type = number_of(field.bytes, PIECE_TYPE, TOKEN_NORMAL);
        if (type < TOKEN_NORMAL || type > TOKEN_BYTE)
            return FAIL(importer->error, "piece %zu has an unknown type", importer->token_count);
        struct imported_token token = {.name = bytes_of(field.bytes, PIECE_NAME, ""),
                                       .score =
                                           score.size ? float_from_bits(load_le32(score.data)) : 0,
                                       .type = (enum token_type)type};
        if (!importer_place(importer, (int64_t)importer->token_count, token))
            return false;
    }
    return true;
}

static bool place_marker(struct importer *importer, enum token_role role) {
    const char *name = importer_token_name(importer, role);
    struct imported_token token = {.name = slice_of(name ? name : importer->class->tokens[role]),
                                   .type = TOKEN_CONTROL};
    return importer_place(importer, (int64_t)importer->token_count, token);
}

/* fairseq puts four markers of its own in place of SentencePiece's three, and the mask last. */
static bool place_as_fairseq(struct importer *importer, struct slice model) {
    return place_marker(importer, SPECIAL_BOS) && place_marker(importer, SPECIAL_PAD) &&
           place_marker(importer, SPECIAL_EOS) && place_marker(importer, SPECIAL_UNK) &&
           place_pieces(importer, model, 3) && place_marker(importer, SPECIAL_MASK);
}

/* A file that is cut between two fields lacks the normalizer, which comes after the pieces. */
static bool is_whole(struct slice model) {
    bool has_normalizer = false;
    for (struct proto_field field; read_field(&model, &field);)
        has_normalizer |= field.tag == MODEL_NORMALIZER;
    return has_normalizer && !model.size;
}

/* The class decides on the space before a text, and leaves the rest to the file's normalizer. */
static bool set_spacing(const struct importer *importer, struct slice normalizer) {
    json_object *config = importer->tokenizer_config;
    enum pipeline pipeline = importer->class->pipeline;
    bool add_prefix = number_of(normalizer, NORMALIZER_SPACE_PREFIX, true);
    const char *scheme = json_flag(config, "legacy", true) ? NULL : "first";
    if (pipeline == PIPELINE_LLAMA)
        scheme = importer_prepend_scheme(importer);
    if (pipeline != PIPELINE_AS_FILES)
        add_prefix = pipeline != PIPELINE_GEMMA && json_flag(config, "add_prefix_space", true);
    return importer_set_spacing(importer, add_prefix,
                                number_of(normalizer, NORMALIZER_TRIM_SPACES, true)) &&
           (!scheme || importer_put(importer, importer->tokenizer, "prepend_scheme",
                                    json_object_new_string(scheme)));
}

static bool set_spec_keys(const struct importer *importer, struct slice normalizer, bool is_bpe) {
    struct slice charsmap = bytes_of(normalizer, NORMALIZER_CHARSMAP, "");
    return importer_set_kind(importer, is_bpe ? "llama" : "t5", "default") &&
           set_spacing(importer, normalizer) &&
           (!charsmap.size || meta_set_array(importer->meta, CHARSMAP_KEY, META_U8, charsmap.data,
                                             charsmap.size, importer->error));
}

/* The file's own names count only where the class has none. */
static bool name_marker(const struct importer *importer, enum token_role role, struct slice name) {
    return importer->class->tokens[role] || importer_name_default(importer, role, name);
}

bool import_sentencepiece(struct importer *importer) {
    if (importer->class->processor && !importer->class->fairseq_ids)
        return importer_refuse_class(importer);
    struct slice model = {importer->file.data, importer->file.size};
    if (!is_whole(model))
        return FAIL(importer->error, "this is not a SentencePiece model, or it is cut short");
    struct slice trainer = bytes_of(model, MODEL_TRAINER, "");
    struct slice normalizer = bytes_of(model, MODEL_NORMALIZER, "");
    uint64_t algorithm = number_of(trainer, TRAINER_ALGORITHM, TRAINED_UNIGRAM);
    if (algorithm != TRAINED_UNIGRAM && algorithm != TRAINED_BPE)
        return FAIL(importer->error, "only the model types unigram and bpe are supported");
    if (number_of(trainer, TRAINER_SPACE_AS_SUFFIX, false))
        return FAIL(importer->error, "treat_whitespace_as_suffix is not supported");
    if (!number_of(normalizer, NORMALIZER_MARK_SPACES, true))
        return FAIL(importer->error, "a model without escape_whitespaces is not supported");
    return (importer->class->fairseq_ids ? place_as_fairseq(importer, model)
                                         : place_pieces(importer, model, 0)) &&
           set_spec_keys(importer, normalizer, algorithm == TRAINED_BPE) &&
           name_marker(importer, SPECIAL_UNK, bytes_of(trainer, TRAINER_UNKNOWN, "<unk>")) &&
           name_marker(importer, SPECIAL_BOS, bytes_of(trainer, TRAINER_BOS, "<s>")) &&
           name_marker(importer, SPECIAL_EOS, bytes_of(trainer, TRAINER_EOS, "</s>"));
}
