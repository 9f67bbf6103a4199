/* The parts are a file for --tensor-type-file and a list for --prune-layers. */
#include "model/quantize/type_list.h"

#include "base/memory.h"
#include "fuzz.h"
#include "model/quantize/pruning.h"

#include <stdio.h>

static void check_numbers(const struct pruning *pruning) {
    size_t kept = 0;
    for (size_t i = 0; i < MAX_LAYERS; i++) {
        char name[32], expected[32];
        snprintf(name, sizeof name, "blk.%zu.weight", i);
        snprintf(expected, sizeof expected, "blk.%zu.weight", kept);
        if (pruning_rename(pruning, name)) {
            CHECK(strcmp(name, expected) == 0);
            kept++;
        }
    }
    CHECK(pruning->count && kept + pruning->count == MAX_LAYERS);
}

void fuzz_type_list(struct slice input) {
    struct slice file = take_part(&input);
    char *text = as_string(file), *layers = as_string(take_part(&input));
    struct type_list list = {0};
    struct pruning pruning = {0};
    if (succeeded(type_list_read(&list, scratch_write("types", file), &fault))) {
        for (size_t i = 0; i < list.count; i++)
            CHECK(strstr(text, list.items[i]) && !strpbrk(list.items[i], " \t\r\n"));
        if (succeeded(pruning_parse(&pruning, layers, &fault)))
            check_numbers(&pruning);
    }
    type_list_free(&list);
    free(layers);
    free(text);
}
