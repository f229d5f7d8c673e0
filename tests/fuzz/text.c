/* Text, as the command reads it for a tensor and for labels. A hash chooses the type and count. */
#include "fuzz.h"
#include "input/labels.h"
#include "input/numbers.h"
#include "support/hash.h"

static void read_numbers(const contents *file, uint64_t seed)
{
    frl_type type = (frl_type)(FRL_FLOAT32 + draw(&seed, FRL_BOOL));
    array values = {.type = type};
    text_lines text;
    char *description = NULL;
    if (succeeds(text_decode(file, NULL, &text)) &&
        succeeds(numbers_read(&text, draw(&seed, 8), &values, &description)))
        require(values.type == type && values.count <= file->size, "the values were in the file");
    text_free(&text);
    free(values.data);
    free(description);
}

static void read_labels(const contents *file, size_t classes)
{
    label_list lines = {0};
    const char **names = NULL;
    if (succeeds(labels_read(file, NULL, &lines)))
        names = labels_for_classes(&lines, "labels", classes);
    for (size_t i = 0; names && i < classes; i++)
        require(!names[i] || strlen(names[i]) <= file->size, "a label was in the file");
    free((void *)names);
    labels_free(&lines);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    contents file = as_contents(bytes, size);
    uint64_t seed = frl_hash_bytes(0, bytes, size);
    looks_like_text(&file);
    read_numbers(&file, seed);
    read_labels(&file, 1 + draw(&seed, 12));
    free(file.bytes);
    return 0;
}
