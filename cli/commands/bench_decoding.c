/* `bench` for a language model. A pass is a prompt and then its decoding steps. */
#include <stdlib.h>

#include "decoding.h"
#include "repeat.h"

typedef struct pass {
    double prompt_ms, first_step_ms;
    double steps_ms;                   /* all of them */
    uint64_t later_plans, later_packs; /* after the first step */
} pass;

typedef struct passes {
    session *opened;
    pass cold;
    size_t count;
    double *prompts_ms, *steps_ms;
} passes;

typedef frl_error *run_fn(session *opened, double *milliseconds);

static frl_error *time_pass(session *opened, run_fn *run, pass *times)
{
    const arguments *given = opened->given;
    *times = (pass){0};
    TRY(feed_prompt(opened));
    TRY(run(opened, &times->prompt_ms));
    uint64_t plans = 0;
    uint64_t packs = 0;
    for (size_t step = 0; step < given->decode; step++) {
        double step_ms = 0;
        TRY(feed_tokens(opened, prompt_length(given) + step, 1));
        TRY(run(opened, &step_ms));
        times->steps_ms += step_ms;
        if (step)
            continue;
        times->first_step_ms = step_ms;
        plans = frl_runner_counter(opened->runner, "plans_built");
        packs = frl_runner_counter(opened->runner, "weights_packed");
    }
    if (given->decode) {
        times->later_plans = frl_runner_counter(opened->runner, "plans_built") - plans;
        times->later_packs = frl_runner_counter(opened->runner, "weights_packed") - packs;
    }
    return NULL;
}

static frl_error *add_pass(void *user)
{
    passes *all = user;
    pass times;
    TRY(time_pass(all->opened, session_run, &times));
    all->prompts_ms = reallocate(all->prompts_ms, all->count + 1, sizeof *all->prompts_ms);
    all->steps_ms = reallocate(all->steps_ms, all->count + 1, sizeof *all->steps_ms);
    all->prompts_ms[all->count] = times.prompt_ms;
    all->steps_ms[all->count++] = times.steps_ms;
    return NULL;
}

static double first_token_ms(const passes *all)
{
    return all->opened->load_ms + all->opened->prepare_ms + all->cold.prompt_ms;
}

static void print_passes(const passes *all, uint64_t peak_bytes)
{
    const session *opened = all->opened;
    const size_t prompt = prompt_length(opened->given);
    const size_t steps = (size_t)opened->given->decode;
    const double prompt_ms = percentile(all->prompts_ms, all->count, 0.5);
    session_print_backends(opened);
    print_line("load       %s", time_phrase(opened->load_ms).text);
    print_line("prepare    %s", time_phrase(opened->prepare_ms).text);
    print_line("first run  %s, so the first token comes after %s",
               time_phrase(all->cold.prompt_ms).text, time_phrase(first_token_ms(all)).text);
    if (steps)
        print_line("first step %s; the other %zu built %zu plans and packed %zu weights",
                   time_phrase(all->cold.first_step_ms).text, steps - 1,
                   (size_t)all->cold.later_plans, (size_t)all->cold.later_packs);
    print_line("warm runs  %zu", all->count);
    print_line("  prompt   %s for %zu tokens, %.1f a second", time_phrase(prompt_ms).text, prompt,
               1000 * (double)prompt / prompt_ms);
    if (steps) {
        const double step_ms = percentile(all->steps_ms, all->count, 0.5) / (double)steps;
        print_line("  decoding %s for each of %zu tokens, %.1f a second", time_phrase(step_ms).text,
                   steps, 1000 / step_ms);
    }
    session_print_memory(opened, peak_bytes);
}

static void write_passes(const passes *all, uint64_t peak_bytes)
{
    const session *opened = all->opened;
    const uint64_t steps = opened->given->decode;
    frl_json out = json_on_stdout();
    session_begin_json(opened, &out);
    frl_json_real(&out, "load_ms", opened->load_ms);
    frl_json_real(&out, "prepare_ms", opened->prepare_ms);
    frl_json_real(&out, "first_run_ms", all->cold.prompt_ms);
    frl_json_real(&out, "first_token_ms", first_token_ms(all));
    frl_json_integer(&out, "runs", (int64_t)all->count);
    frl_json_real(&out, "prompt_ms", percentile(all->prompts_ms, all->count, 0.5));
    if (steps) {
        frl_json_real(&out, "first_step_ms", all->cold.first_step_ms);
        frl_json_real(&out, "step_ms", percentile(all->steps_ms, all->count, 0.5) / (double)steps);
        frl_json_integer(&out, "later_plans_built", (int64_t)all->cold.later_plans);
        frl_json_integer(&out, "later_weights_packed", (int64_t)all->cold.later_packs);
    }
    session_write_memory(opened, peak_bytes, &out);
    frl_json_end(&out);
}

frl_error *bench_decoding(session *opened)
{
    passes all = {opened};
    TRY(session_bind(opened));
    TRY(time_pass(opened, session_run, &all.cold));
    TRY(frl_runner_check_backends(opened->runner));
    const uint64_t peak_bytes = peak_resident_bytes();
    frl_error *error = repeat(opened->given, add_pass, &all);
    if (!error && has_fallbacks(opened))
        error = time_pass(opened, fallbacks_run, &(pass){0});
    if (!error) {
        sort_times(all.prompts_ms, all.count);
        sort_times(all.steps_ms, all.count);
        (opened->given->json ? write_passes : print_passes)(&all, peak_bytes);
    }
    free(all.prompts_ms);
    free(all.steps_ms);
    return error;
}
