#include "grammar/grammar.h"

#include "grammar/automaton.h"
#include "grammar/token_trie.h"

enum { FEW_TRIE_NODES = 4096 };

struct quern_grammar {
    const quern_tokenizer *tokenizer;
    const struct token_trie *trie;
    struct syntax syntax;
    struct automaton automaton;
    uint32_t state;
    uint32_t *path; /* the state at each depth of the trie */
    struct token_list allowed;
    uint32_t listed_state, crowded_state; /* the last in which listing finished, and gave up */
};

static bool is_sound(const quern_grammar *grammar, quern_error *error) {
    return !grammar->automaton.failed || FAIL_WITH(error, &grammar->automaton.error);
}

bool quern_grammar_restart(quern_grammar *grammar, quern_error *error) {
    automaton_free(&grammar->automaton);
    grammar->state = automaton_start(&grammar->automaton, &grammar->syntax);
    grammar->listed_state = grammar->crowded_state = NOT_YET_KNOWN;
    if (grammar->state != DEAD)
        automaton_moves(&grammar->automaton, grammar->state);
    return is_sound(grammar, error);
}

quern_grammar *quern_grammar_new(const quern_tokenizer *tokenizer, const char *gbnf,
                                 quern_error *error) {
    quern_grammar *grammar = mem_alloc(1, sizeof *grammar, error);
    if (grammar && gbnf_parse(&grammar->syntax, gbnf, &tokenizer->vocabulary, error) &&
        syntax_link(&grammar->syntax, gbnf, error) &&
        (grammar->trie = token_trie_of(tokenizer, error)) &&
        (grammar->path = mem_alloc(grammar->trie->longest + 1, sizeof *grammar->path, error))) {
        grammar->tokenizer = tokenizer;
        if (quern_grammar_restart(grammar, error))
            return grammar;
    }
    quern_grammar_free(grammar);
    return NULL;
}

void quern_grammar_free(quern_grammar *grammar) {
    if (!grammar)
        return;
    free(grammar->syntax.nodes);
    automaton_free(&grammar->automaton);
    free(grammar->path);
    free(grammar->allowed.items);
    free(grammar);
}

size_t grammar_working_bytes(const quern_grammar *grammar) {
    const struct set_store *store = &grammar->automaton.store;
    return max_size(GRAMMAR_SPARE_BYTES, store->items.capacity * sizeof(struct item) +
                                             store->set_capacity * sizeof(struct item_set) +
                                             store->moves_capacity * sizeof(struct moves) +
                                             store->slot_mask * sizeof *store->slots +
                                             grammar->allowed.capacity * sizeof(quern_token));
}

/* A token that ends a reply must find the grammar at its end, or be named as its last. */
static uint32_t state_after(quern_grammar *grammar, quern_token token) {
    const quern_tokenizer *tokenizer = grammar->tokenizer;
    struct automaton *automaton = &grammar->automaton;
    if (token < 0 || token >= tokenizer->vocabulary.count || automaton->failed)
        return DEAD;
    const struct moves *moves = automaton_moves(automaton, grammar->state);
    bool reads_tokens = moves->names_tokens || moves->takes_other_tokens;
    if (quern_token_ends_reply(tokenizer, token)) {
        uint32_t state = moves->may_end
                             ? grammar->state
                             : automaton_step_token(automaton, grammar->state, token, false, DEAD);
        return automaton_moves(automaton, state)->may_end ? state : DEAD;
    }
    struct slice text = matchable_text(tokenizer, token);
    uint32_t state = text.size ? grammar->state : DEAD;
    for (size_t i = 0; i < text.size && state != DEAD; i++)
        state = automaton_step(automaton, state, (uint8_t)text.data[i]);
    bool is_used = tokenizer->vocabulary.types[token] != TOKEN_UNUSED;
    return reads_tokens ? automaton_step_token(automaton, grammar->state, token, is_used, state)
                        : state;
}

/* Whether a !<[N]> matches, which is quicker to tell than where it leads. */
static bool is_other_token(quern_grammar *grammar, quern_token token) {
    const quern_tokenizer *tokenizer = grammar->tokenizer;
    const struct moves *moves = automaton_moves(&grammar->automaton, grammar->state);
    for (uint32_t i = 0; moves->takes_other_tokens && i < moves->count; i++) {
        const struct item *item = &grammar->automaton.store.items.data[moves->first + i];
        const struct grammar_node *node = &grammar->syntax.nodes[item->node];
        if (node->kind == NODE_OTHER_TOKEN && node->low != (uint32_t)token)
            return token < tokenizer->vocabulary.count && matchable_text(tokenizer, token).size;
    }
    return false;
}

bool grammar_allows(quern_grammar *grammar, quern_token token) {
    return !grammar->automaton.failed &&
           (is_other_token(grammar, token) || state_after(grammar, token) != DEAD);
}

static void list(quern_grammar *grammar, quern_token token) {
    if (!token_list_add(&grammar->allowed, token, &grammar->automaton.error))
        grammar->automaton.failed = true;
}

static void list_if_allowed(quern_grammar *grammar, quern_token token) {
    if (grammar_allows(grammar, token))
        list(grammar, token);
}

static bool list_texts(quern_grammar *grammar, size_t max_nodes) {
    const struct trie_node *nodes = grammar->trie->nodes;
    uint32_t *path = grammar->path;
    path[0] = grammar->state;
    for (size_t i = 0; i < grammar->trie->count;) {
        const struct trie_node *node = &nodes[i];
        if (!max_nodes--)
            return false;
        uint32_t state = automaton_step(&grammar->automaton, path[node->depth], node->byte);
        path[node->depth + 1] = state;
        if (state != DEAD && node->token != QUERN_NO_TOKEN)
            list(grammar, node->token);
        i = state == DEAD ? node->end : i + 1;
    }
    return true;
}

static bool list_all(quern_grammar *grammar, bool only_if_few) {
    const quern_tokenizer *tokenizer = grammar->tokenizer;
    struct moves moves = *automaton_moves(&grammar->automaton, grammar->state);
    if (moves.takes_other_tokens) {
        for (quern_token token = 0; !only_if_few && token < tokenizer->vocabulary.count; token++)
            list_if_allowed(grammar, token);
        return !only_if_few;
    }
    for (size_t i = 0; i < tokenizer->reply_ends.count; i++)
        list_if_allowed(grammar, tokenizer->reply_ends.items[i]);
    for (uint32_t i = 0; moves.names_tokens && i < moves.count; i++) {
        uint32_t node = grammar->automaton.store.items.data[moves.first + i].node;
        if (grammar->syntax.nodes[node].kind == NODE_TOKEN)
            list_if_allowed(grammar, (quern_token)grammar->syntax.nodes[node].low);
    }
    return list_texts(grammar, only_if_few ? FEW_TRIE_NODES : SIZE_MAX);
}

const struct token_list *grammar_allowed(quern_grammar *grammar, bool only_if_few) {
    if (grammar->listed_state == grammar->state)
        return &grammar->allowed;
    if (only_if_few && grammar->crowded_state == grammar->state)
        return NULL;
    grammar->allowed.count = 0;
    bool finished = grammar->automaton.failed || list_all(grammar, only_if_few);
    grammar->listed_state = finished ? grammar->state : NOT_YET_KNOWN;
    if (!finished)
        grammar->crowded_state = grammar->state;
    return finished ? &grammar->allowed : NULL;
}

bool grammar_accept(quern_grammar *grammar, quern_token token, quern_error *error) {
    uint32_t state = state_after(grammar, token);
    if (!is_sound(grammar, error))
        return false;
    if (state == DEAD)
        return token == QUERN_NO_TOKEN
                   ? FAIL(error, "the grammar allows only tokens that are banned, or that the "
                                 "vocabulary lacks")
                   : FAIL(error, "the grammar does not allow the token %d", token);
    grammar->state = state;
    if (automaton_settle(&grammar->automaton, &grammar->state))
        grammar->listed_state = grammar->crowded_state = NOT_YET_KNOWN;
    return is_sound(grammar, error);
}
