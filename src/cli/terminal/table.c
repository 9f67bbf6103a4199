#include "cli/terminal/table.h"

#include "base/json_string.h"

#include <stdio.h>

bool table_add(struct table *table, const char *text, quern_error *error) {
    struct slice all = {text, strlen(text)};
    bool ok = true;
    for (size_t at = 0, size; ok && at < all.size; at += size) {
        char escape[JSON_ESCAPE_SIZE];
        size = json_escape_at(all, at, true, escape);
        ok = *escape && text[at] != '"' && text[at] != '\\'
                 ? buffer_append_string(&table->cells, escape, error)
                 : buffer_append(&table->cells, text + at, size, error);
    }
    return ok && buffer_append(&table->cells, "", 1, error);
}

struct size_text describe_size(uint64_t bytes) {
    struct size_text size;
    double amount = (double)bytes;
    if (amount >= 1e9)
        snprintf(size.text, sizeof size.text, "%.1f GB", amount / 1e9);
    else if (amount >= 1e6)
        snprintf(size.text, sizeof size.text, "%.0f MB", amount / 1e6);
    else
        snprintf(size.text, sizeof size.text, "%.0f kB", amount / 1e3);
    return size;
}

bool table_add_size(struct table *table, uint64_t bytes, quern_error *error) {
    return table_add(table, bytes ? describe_size(bytes).text : "-", error);
}

static size_t characters_in(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

static void print_cell(const char *text, size_t width, bool is_last) {
    printf("%s%*s", text, is_last ? 0 : (int)(width - characters_in(text)) + 2,
           is_last ? "\n" : "");
}

void table_print(const struct table *table) {
    size_t widths[TABLE_MAX_COLUMNS] = {0};
    const struct buffer *cells = &table->cells;
    for (size_t at = 0, column = 0; at < cells->size; at += strlen(cells->data + at) + 1) {
        widths[column] = max_size(widths[column], characters_in(cells->data + at));
        column = table->headings[column + 1] ? column + 1 : 0;
    }
    for (size_t column = 0; table->headings[column]; column++) {
        widths[column] = max_size(widths[column], strlen(table->headings[column]));
        print_cell(table->headings[column], widths[column], !table->headings[column + 1]);
    }
    for (size_t at = 0, column = 0; at < cells->size; at += strlen(cells->data + at) + 1) {
        print_cell(cells->data + at, widths[column], !table->headings[column + 1]);
        column = table->headings[column + 1] ? column + 1 : 0;
    }
}

void table_free(struct table *table) {
    buffer_free(&table->cells);
}
