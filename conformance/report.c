#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

static const frl_type columns[] = {FRL_FLOAT32, FRL_FLOAT16, FRL_INT8,  FRL_UINT8,
                                   FRL_INT16,   FRL_INT32,   FRL_INT64, FRL_BOOL};

typedef struct tally {
    size_t claimed; /* the failed ones too */
    size_t refused;
    size_t failed;
} tally;

static tally tally_of(const cell *cells, size_t count)
{
    tally total = {0};
    for (const cell *entry = cells; entry < cells + count; entry++) {
        for (verdict result = VERDICT_WRONG; result <= VERDICT_UNCHECKED; result++)
            total.failed += entry->counts[result];
        total.claimed += entry->counts[VERDICT_PASSED];
        total.refused += entry->counts[VERDICT_REFUSED];
    }
    total.claimed += total.failed;
    return total;
}

static void append_flag(char **line, const char *flag, const char *value)
{
    static const char safe[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:";
    const char *quote = value[strspn(value, safe)] ? "'" : "";
    append_text(line, " %s %s", flag, quote);
    for (; *value; value++)
        append_text(line, *value == '\'' ? "'\\'%c" : "%c", *value);
    append_text(line, "%s", quote);
}

static char *command_to_repeat(const subject *tested, const finding *news)
{
    const arguments *given = tested->given;
    char *line = format_text("ferrule backends");
    append_flag(&line, "--check", tested->backend->name);
    for (size_t i = 0; i < given->plugins.count; i++)
        append_flag(&line, "--plugin", given->plugins.items[i]);
    for (size_t i = 0; i < given->options.count; i++)
        append_flag(&line, "-O", given->options.items[i]);
    if (given->threads)
        append_flag(&line, "-t", given->threads);
    if (news->steps.generator) {
        char *text = recipe_text(&news->steps);
        append_flag(&line, "--case", text);
        free(text);
    }
    return line;
}

/* Returns how many cells the row has. */
static size_t print_row(const cell *cells, size_t available)
{
    size_t count = 0;
    while (count < available && cells[count].generator == cells->generator)
        count++;
    printf("%-17s", cells->generator->name);
    for (size_t column = 0; column < COUNT_OF(columns); column++) {
        char text[48] = ".";
        for (size_t i = 0; i < count; i++) {
            tally counts = tally_of(&cells[i], 1);
            if (cells[i].type == columns[column])
                snprintf(text, sizeof text, "%s%zu/%zu", counts.failed ? "!" : "", counts.claimed,
                         counts.refused);
        }
        printf(" %7s", text);
    }
    putchar('\n');
    return count;
}

static void print_finding(const subject *tested, const finding *news)
{
    if (news->steps.generator) {
        printf("\nFAILED: %s in %s; the smallest case found is\n", news->steps.generator->name,
               frl_type_name(news->steps.type));
        char *text = recipe_describe(&news->steps);
        for (const char *line = text; *line; line += strcspn(line, "\n") + 1)
            print_line("    %.*s", (int)strcspn(line, "\n"), line);
        free(text);
    } else if (news->buffer_kind) {
        putchar('\n');
        print_line("FAILED: buffer kind '%s'", news->buffer_kind);
    } else {
        puts("\nFAILED: opening and closing the backend");
    }
    char *command = command_to_repeat(tested, news);
    print_line("  %s", news->result.message);
    print_line("  to repeat it: %s", command);
    free(command);
}

static const char *device_of(const report *found)
{
    return found->opening.verdict == VERDICT_PASSED ? found->opening.message : "";
}

static void print_report(const report *found, tally total, bool passed)
{
    const char *name = found->tested.backend->name;
    printf("%-17s", "claimed/refused");
    for (size_t column = 0; column < COUNT_OF(columns); column++)
        printf(" %7s", frl_type_name(columns[column]));
    putchar('\n');
    for (size_t i = 0; i < found->cell_count;)
        i += print_row(&found->cells[i], found->cell_count - i);
    for (size_t i = 0; i < found->finding_count; i++)
        print_finding(&found->tested, &found->findings[i]);
    putchar('\n');
    const char *device = device_of(found);
    print_line("%s%s%s %s: %zu cases claimed, %zu refused, %zu failed; %zu buffer kinds; seed "
               "%" PRIu64,
               name, *device ? " on " : "", device, passed ? "passed" : "FAILED", total.claimed,
               total.refused, total.failed, found->buffer_kinds, found->tested.given->seed);
}

static void write_tally(frl_json *out, tally counts)
{
    frl_json_integer(out, "claimed", (int64_t)counts.claimed);
    frl_json_integer(out, "refused", (int64_t)counts.refused);
    frl_json_integer(out, "failed", (int64_t)counts.failed);
}

static void write_finding(frl_json *out, const subject *tested, const finding *news)
{
    const generator *source = news->steps.generator;
    char *text = source ? recipe_text(&news->steps) : NULL;
    char *description = source ? recipe_describe(&news->steps) : NULL;
    char *command = command_to_repeat(tested, news);
    frl_json_object(out, NULL);
    frl_json_string(out, "layer", source ? source->name : NULL);
    frl_json_string(out, "dtype", source ? frl_type_name(news->steps.type) : NULL);
    frl_json_string(out, "buffer_kind", news->buffer_kind);
    frl_json_string(out, "message", news->result.message);
    frl_json_string(out, "case", text);
    frl_json_string(out, "description", description);
    frl_json_string(out, "command", command);
    frl_json_end(out);
    free(command);
    free(description);
    free(text);
}

static void write_report(const report *found, tally total, bool passed)
{
    frl_json out = json_on_stdout();
    frl_json_object(&out, NULL);
    frl_json_string(&out, "backend", found->tested.backend->name);
    frl_json_string(&out, "device", device_of(found));
    frl_json_flag(&out, "passed", passed);
    write_tally(&out, total);
    frl_json_integer(&out, "buffer_kinds", (int64_t)found->buffer_kinds);
    frl_json_array(&out, "counts");
    for (const cell *entry = found->cells; entry < found->cells + found->cell_count; entry++) {
        frl_json_object(&out, NULL);
        frl_json_string(&out, "layer", entry->generator->name);
        frl_json_string(&out, "dtype", frl_type_name(entry->type));
        write_tally(&out, tally_of(entry, 1));
        frl_json_end(&out);
    }
    frl_json_end(&out);
    frl_json_array(&out, "failures");
    for (size_t i = 0; i < found->finding_count; i++)
        write_finding(&out, &found->tested, &found->findings[i]);
    frl_json_end(&out);
    frl_json_end(&out);
}

bool report_show(const report *found)
{
    tally total = tally_of(found->cells, found->cell_count);
    bool passed = found->finding_count == 0 && total.claimed > 0;
    if (found->tested.given->json)
        write_report(found, total, passed);
    else
        print_report(found, total, passed);
    if (found->finding_count == 0 && total.claimed == 0)
        note("%s claimed NOTHING, so nothing was checked", found->tested.backend->name);
    return passed;
}
