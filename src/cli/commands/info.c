#include "backend/cpu/isa.h"
#include "backend/plugin.h"
#include "base/json_string.h"
#include "cli/options/groups.h"
#include "model/load/source.h"
#include "model/mtp/blocks.h"
#include "model/mtp/mtp.h"
#include "model/quantize/recipe.h"
#include "model/vision/config.h"
#include "os/machine.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

struct info_settings {
    struct source_settings model;
    bool json;
};

static const struct option options[] = {
    {GROUP(source_options, struct info_settings, model), .optional = true},
    {GROUP(override_options, struct info_settings, model.overrides)},
    {OPTION("--json", NULL, "print everything, as JSON"), FIELD(struct info_settings, json)},
    {0}};

/* How much of a value is shown without --json. */
enum { SHORT_ELEMENTS = 5, SHORT_ELEMENT_BYTES = 24, SHORT_TEXT_BYTES = 80 };

/* Escapes as JSON does, which also keeps a file's bytes from driving the terminal. Returns the
 * bytes of `text` used: whole characters, until `max` is reached. */
static size_t print_escaped(struct slice text, size_t max) {
    size_t offset = 0;
    while (offset < min_size(text.size, max)) {
        char escape[JSON_ESCAPE_SIZE];
        size_t size = json_escape_at(text, offset, true, escape);
        fwrite(*escape ? escape : text.data + offset, 1, *escape ? strlen(escape) : size, stdout);
        offset += size;
    }
    return offset;
}

static void print_string(struct slice text, size_t max) {
    putchar('"');
    fputs(print_escaped(text, max) < text.size ? "\"..." : "\"", stdout);
}

/* With the fewest digits that give the number back; an F32 is read back as one unless `exact`. */
static void print_real(double value, bool is_f32, bool exact) {
    char text[32];
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((is_f32 && !exact ? strtof(text, NULL) : strtod(text, NULL)) == value)
            break;
    }
    bool looks_whole = !text[strspn(text, "-0123456789")];
    printf("%s%s", exact && !isfinite(value) ? "null" : text, looks_whole ? ".0" : "");
}

static void print_element(const struct meta_entry *entry, size_t index, bool json) {
    if (entry->type == META_STRING) {
        struct meta_string text = ((const struct meta_string *)entry->values)[index];
        size_t max = entry->is_array ? SHORT_ELEMENT_BYTES : SHORT_TEXT_BYTES;
        print_string((struct slice){text.data, text.size}, json ? SIZE_MAX : max);
    } else if (entry->type == META_BOOL) {
        fputs(((const bool *)entry->values)[index] ? "true" : "false", stdout);
    } else if (entry->type == META_F32 || entry->type == META_F64) {
        print_real(meta_entry_number(entry, index), entry->type == META_F32, json);
    } else if (entry->type == META_U64) {
        printf("%" PRIu64, ((const uint64_t *)entry->values)[index]);
    } else {
        printf("%" PRId64, meta_entry_int(entry, index));
    }
}

static const char *comma(size_t index) {
    return index ? ", " : "";
}

static void print_value(const struct meta_entry *entry, bool json) {
    size_t shown = json ? entry->count : min_size(entry->count, SHORT_ELEMENTS);
    fputs(entry->is_array ? "[" : "", stdout);
    for (size_t i = 0; i < shown; i++) {
        fputs(comma(i), stdout);
        print_element(entry, i, json);
    }
    if (shown < entry->count)
        printf(", ... %zu in all", entry->count);
    fputs(entry->is_array ? "]" : "", stdout);
}

static void print_shape(const struct tensor *tensor) {
    putchar('[');
    for (size_t i = 0; i < (size_t)tensor->rank; i++)
        printf("%s%zu", comma(i), tensor->shape[i]);
    putchar(']');
}

struct summary {
    uint64_t parameters, bytes;
    const char *byte_order;
};

static struct summary summarize(const struct checkpoint *checkpoint) {
    const struct tensor_store *store = checkpoint->storage;
    struct summary summary = {
        .byte_order = store->file_count && store->files[0]->big_endian ? "big" : "little"};
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        summary.parameters += tensor_values(tensor);
        summary.bytes += tensor_bytes(tensor);
    }
    return summary;
}

static void print_model_json(const struct checkpoint *checkpoint) {
    struct summary summary = summarize(checkpoint);
    printf("{\"file_type\": \"%s\", \"parameters\": %" PRIu64 ", \"weight_bytes\": %" PRIu64
           ", \"files\": %zu, \"byte_order\": \"%s\", \"mtp\": %s,\n \"metadata\": {",
           recipe_describe(checkpoint), summary.parameters, summary.bytes,
           checkpoint->storage->file_count, summary.byte_order,
           mtp_is_in(checkpoint) ? "true" : "false");
    for (size_t i = 0; i < checkpoint->meta.count; i++) {
        fputs(i ? ",\n  " : "\n  ", stdout);
        print_string(slice_of(checkpoint->meta.entries[i].key), SIZE_MAX);
        fputs(": ", stdout);
        print_value(&checkpoint->meta.entries[i], true);
    }
    fputs("},\n \"tensors\": [", stdout);
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        printf("%s\n  {\"name\": ", i ? "," : "");
        print_string(slice_of(tensor->name), SIZE_MAX);
        printf(", \"type\": \"%s\", \"shape\": ", tensor->type->name);
        print_shape(tensor);
        printf(", \"bytes\": %zu}", tensor_bytes(tensor));
    }
    puts("]}");
}

static void print_row_start(const char *name, const char *type) {
    enum { NAME_COLUMNS = 44 };
    fputs("  ", stdout);
    size_t used = print_escaped(slice_of(name), SIZE_MAX);
    printf("%*s %-7s ", (int)(NAME_COLUMNS - min_size(used, NAME_COLUMNS)), "", type);
}

static void print_projector(const struct checkpoint *projector) {
    struct vision_config config;
    quern_error cause;
    if (vision_config_read(projector, &config, &cause)) {
        printf("a vision projector (mmproj) for a model of width %zu: %zu layers, and a token for "
               "each %zu x %zu pixels\n",
               config.text_width, config.layers, config.patch_size * config.merge,
               config.patch_size * config.merge);
        return;
    }
    fputs("a projector (mmproj) that Quern cannot use: ", stdout);
    print_escaped(slice_of(cause.message), SIZE_MAX);
    putchar('\n');
}

static void print_model(const struct checkpoint *checkpoint) {
    struct summary summary = summarize(checkpoint);
    size_t files = checkpoint->storage->file_count;
    printf("%s, %.2f million parameters, %.1f MB of weights in %zu %s-endian file%s\n",
           recipe_describe(checkpoint), (double)summary.parameters / 1e6,
           (double)summary.bytes / 1e6, files, summary.byte_order, files == 1 ? "" : "s");
    if (checkpoint_is_projector(checkpoint))
        print_projector(checkpoint);
    if (mtp_is_in(checkpoint))
        puts("with a next-token (MTP) head");
    else if (mtp_is_present(checkpoint))
        puts("with a next-token (MTP) head that Quern cannot run");
    printf("\n%zu keys\n", checkpoint->meta.count);
    for (size_t i = 0; i < checkpoint->meta.count; i++) {
        const struct meta_entry *entry = &checkpoint->meta.entries[i];
        print_row_start(entry->key, meta_type_name(entry->type));
        print_value(entry, false);
        putchar('\n');
    }
    printf("\n%zu tensors\n", checkpoint->tensor_count);
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        print_row_start(checkpoint->tensors[i].name, checkpoint->tensors[i].type->name);
        print_shape(&checkpoint->tensors[i]);
        putchar('\n');
    }
}

static void print_machine(bool json) {
    fputs(json ? "{\"kernels\": [" : "kernels: ", stdout);
    for (size_t isa = 0; isa < isa_count(); isa++)
        if (isa_available(isa))
            printf(json ? "%s\"%s\"" : "%s%s", comma(isa), isa_name(isa));
    fputs(json ? "], \"devices\": [\"CPU\"" : "\ndevices: CPU", stdout);
    struct device devices[MAX_DEVICES];
    for (size_t i = 0, count = devices_list(devices, NULL); i < count; i++) {
        printf(json ? ", \"%s\"" : ", %s", devices[i].name);
        if (!json)
            printf(" (%s, %.0f MB free)", devices[i].description,
                   (double)devices[i].free_bytes / 1e6);
    }
    printf(json ? "], \"cores\": %d, " : "\ncores:   %d\n", usable_cores());
    if (json)
        printf("\"memory_bytes\": %" PRIu64 "}\n", usable_memory());
    else
        printf("memory:  %.0f MB available\n", (double)usable_memory() / 1e6);
}

static enum status run(void *data, quern_error *error) {
    const struct info_settings *settings = data;
    if (!settings->model.source) {
        print_machine(settings->json);
        return STATUS_OK;
    }
    struct checkpoint_options open = {.hub_file = settings->model.options.hub_file,
                                      .overrides = settings->model.overrides.items,
                                      .override_count = settings->model.overrides.count,
                                      .reporter = &terminal_reporter};
    struct checkpoint *checkpoint = checkpoint_open(settings->model.source, &open, error);
    if (!checkpoint)
        return STATUS_FAILED;
    if (settings->json)
        print_model_json(checkpoint);
    else
        print_model(checkpoint);
    checkpoint_free(checkpoint);
    return STATUS_OK;
}

COMMAND(info, NULL,
        "show a model's keys and tensors, or with no model this machine's kernels and devices");
