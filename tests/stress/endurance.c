/* endurance RUNS LOADS MODEL [KEY=VALUE]...
 *
 * Runs one runner RUNS times, in three shapes if the model leaves them open; then loads, runs and
 * frees the model LOADS times. Prints what the process holds after a tenth of each and at its end,
 * a line each: bytes from malloc, mappings, descriptors and threads. */
#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "drive.h"

static size_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    require(folder, "/proc is there");
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static size_t count_lines(const char *path)
{
    FILE *file = fopen(path, "r");
    require(file, "/proc is there");
    size_t count = 0;
    for (int byte; (byte = fgetc(file)) != EOF;)
        count += byte == '\n';
    fclose(file);
    return count;
}

static void report(long done, long total)
{
    if (done != total / 10 && done != total)
        return;
    struct mallinfo2 heap = mallinfo2();
    printf("%zu %zu %zu %zu\n", heap.uordblks + heap.hblkhd, count_lines("/proc/self/maps"),
           count_entries("/proc/self/fd"), count_entries("/proc/self/task"));
}

static void load_and_run(const char *path, const frl_options *options, long runs)
{
    enum {
        SHAPES = 3,
        RUNS_PER_SHAPE = 100
    };
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    require_success(frl_model_open(path, options, &model));
    require_success(frl_network_create(model, options, &network));
    require_success(frl_runner_create(network, &runner));
    for (long done = 0; done < runs;) {
        int64_t open = 1 + done / RUNS_PER_SHAPE % SHAPES;
        if (done % RUNS_PER_SHAPE == 0)
            require_success(give_inputs(network, runner, open, false, 0));
        require_success(frl_runner_run(runner));
        if (++done > 1)
            report(done, runs);
    }
    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
}

int main(int count, char **words)
{
    require(count > 3, "two counts and a model are given");
    setvbuf(stdout, NULL, _IONBF, 0);
    frl_options *options = options_from_words(count - 4, words + 4);
    load_and_run(words[3], options, strtol(words[1], NULL, 10));
    for (long done = 0, loads = strtol(words[2], NULL, 10); done < loads;) {
        load_and_run(words[3], options, 1);
        report(++done, loads);
    }
    frl_options_free(options);
    return 0;
}
