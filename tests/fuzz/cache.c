/* Changes the demo model's file in `cache_dir`, and loads and runs the model again. The bytes are a
 * list of edits. Half the time the checksum is made right afterwards, so that what lies behind it
 * is reached; otherwise the results must not change. */
#include <glob.h>

#include "base/cache_file.h"
#include "base/memory.h"
#include "fuzz.h"

typedef struct edit {
    uint16_t place; /* in words of four bytes, or the new length if `mask` is 0 */
    uint8_t byte;
    uint8_t mask;
} edit;

static char folder[] = "cache-XXXXXX";
static glob_t found;
static contents whole;
static frl_options *options;
static uint64_t expected;

static uint64_t load_and_run(void)
{
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    require_success(frl_model_open(DEMO "/digits.onnx", options, &model));
    require_success(frl_network_create(model, options, &network));
    require_success(frl_runner_create(network, &runner));
    require_success(give_inputs(network, runner, 1, false, 0));
    require_success(frl_runner_run(runner));
    uint64_t hash = hash_outputs(network, runner);
    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    return hash;
}

static void set_up(void)
{
    require(mkdtemp(folder), "a folder can be made");
    options = options_from_words(1, (char *[]){"threads=1"});
    require_success(frl_options_set(options, "cache_dir", folder));
    expected = load_and_run();
    char *pattern = format_text("%s/*.weights", folder);
    require(!glob(pattern, 0, NULL, &found), "the weights are kept");
    free(pattern);
    require_success(file_read(found.gl_pathv[0], &whole));
}

static void apply(edit change, contents *file)
{
    size_t place = 4 * (size_t)change.place + change.byte % 4;
    if (place < file->size && change.mask)
        file->bytes[place] ^= change.mask;
    else if (place < file->size)
        file->size = place;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (!options)
        set_up();
    contents file = as_contents(whole.bytes, whole.size);
    for (size_t i = 0; i < size / sizeof(edit); i++)
        apply(*(edit *)memcpy(&(edit){0}, bytes + i * sizeof(edit), sizeof(edit)), &file);

    const char *path = found.gl_pathv[0];
    bool sealed = size % 2 && file.size >= FRL_CACHE_LINE;
    if (sealed) {
        frl_allocator allocator = frl_system_allocator();
        frl_cache_name name = {folder, "weights", strtoull(strrchr(path, '/') + 1, NULL, 16)};
        frl_piece body = {file.bytes + FRL_CACHE_LINE, file.size - FRL_CACHE_LINE};
        require_success(frl_cache_write(name, &allocator, 1, &body));
    } else {
        require_success(frl_write_file(path, 1, &(frl_piece){file.bytes, file.size}, false));
    }
    require(load_and_run() == expected || sealed, "a damaged file is made again");
    free(file.bytes);
    return 0;
}
