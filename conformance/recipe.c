#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "maker.h"
#include "random.h"

static size_t choose(maker *m, size_t count, uint64_t drawn)
{
    recipe *steps = m->steps;
    if (count < 2 || m->next_choice == MOST_CHOICES)
        return 0;
    if (m->next_choice == steps->count)
        steps->choices[steps->count++] = m->drawing ? (uint16_t)(drawn % count) : 0;
    uint16_t *choice = &steps->choices[m->next_choice++];
    *choice = *choice < count ? *choice : (uint16_t)(count - 1);
    return *choice;
}

int64_t pick(maker *m, int64_t least, int64_t most)
{
    size_t count = most > least ? (size_t)(most - least + 1) : 1;
    return least + (int64_t)choose(m, count, random_bits(&m->draws));
}

bool one_in(maker *m, int64_t count)
{
    return pick(m, 1, count) == count;
}

size_t pick_turn(maker *m, size_t count)
{
    return choose(m, count, m->number);
}

int64_t pick_size(maker *m, int64_t most)
{
    static const int64_t sizes[] = {1,  2,  3,  4,  5,  7,  8,  9,  13,  15,  16,
                                    17, 24, 31, 32, 33, 45, 64, 65, 100, 129, 300};
    int64_t last = COUNT_OF(sizes) - 1;
    while (last > 0 && sizes[last] > most)
        last--;
    return sizes[pick(m, 0, last)];
}

static frl_error *make(maker *m)
{
    static const mood moods[] = {MOOD_TIES,   MOOD_TIES,   MOOD_TIES,
                                 MOOD_SPREAD, MOOD_SPREAD, MOOD_EXTREMES};
    *m->built = (built_case){0};
    TRY(frl_graph_create(NULL, &m->graph));
    m->type = m->steps->type;
    mood chosen = PICK_FROM(m, moods);
    m->built->packed = one_in(m, 4);
    m->built->twice = !m->steps->generator->is_chain && one_in(m, 2);
    uint64_t values = (uint64_t)pick(m, 0, 999);
    m->built->is_reused = m->steps->generator->is_reused && values % 3 == 0;
    size_t start = m->next_choice;
    for (int copy = 0; copy <= (int)m->built->twice; copy++) {
        m->mood = chosen;
        m->values = values;
        m->next_choice = start;
        m->next_input = 0;
        m->steps->generator->make(m);
    }
    m->steps->count = m->next_choice;
    return frl_graph_finish(m->graph, &m->built->model);
}

recipe recipe_draw(const generator *source, frl_type type, uint64_t seed, size_t number)
{
    uint64_t draws = random_bits(&seed) + type;
    for (const char *letter = source->name; *letter; letter++)
        draws = random_bits(&draws) + (uint8_t)*letter;
    draws = random_bits(&draws) + number;

    recipe steps = {source, type};
    built_case built;
    maker m = {.built = &built, .steps = &steps, .drawing = true, .draws = draws, .number = number};
    frl_error_free(make(&m));
    case_free(&built);
    return steps;
}

frl_error *recipe_build(recipe *steps, built_case *built)
{
    return make(&(maker){.built = built, .steps = steps});
}

void case_free(built_case *built)
{
    frl_model_free(built->model);
    for (size_t i = 0; i < built->input_count; i++)
        free(built->inputs[i].data);
}

char *recipe_text(const recipe *steps)
{
    size_t count = steps->count;
    while (count > 1 && steps->choices[count - 1] == 0)
        count--;
    char *text = format_text("%s/%s", steps->generator->name, frl_type_name(steps->type));
    for (size_t i = 0; i < count; i++)
        append_text(&text, "%c%u", i ? '.' : '/', steps->choices[i]);
    return text;
}

static bool skip_word(const char **text, const char *word)
{
    if (strncmp(*text, word, strlen(word)) != 0 || (*text)[strlen(word)] != '/')
        return false;
    *text += strlen(word) + 1;
    return true;
}

frl_error *recipe_parse(const char *text, recipe *steps)
{
    *steps = (recipe){0};
    const char *rest = text;
    for (size_t i = 0; i < generator_count && !steps->generator; i++)
        steps->generator = skip_word(&rest, generators[i].name) ? &generators[i] : NULL;
    for (frl_type type = 1; steps->generator && !steps->type && type <= FRL_BOOL; type++) {
        if (steps->generator->types >> type & 1 && skip_word(&rest, frl_type_name(type)))
            steps->type = type;
    }
    while (isdigit((unsigned char)*rest) && steps->count < MOST_CHOICES) {
        char *end = NULL;
        steps->choices[steps->count++] = (uint16_t)strtoul(rest, &end, 10);
        rest = end + (*end == '.');
    }
    if (steps->type && !*rest)
        return NULL;
    return bad_usage("--case takes a case as --check prints it, such as conv/int8/1.0.3, not '%s'",
                     text);
}
