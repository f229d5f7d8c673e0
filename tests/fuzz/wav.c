/* Recordings, as the command reads them. */
#include <math.h>

#include "fuzz.h"
#include "input/sound.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    contents file = as_contents(bytes, size);
    sound recording = {0};
    if (is_wav(&file) && succeeds(wav_read(&file, &recording))) {
        size_t count = recording.frames * recording.channels;
        require(count <= size, "the samples were in the file");
        bool is_float = strstr(recording.format.text, "float") != NULL;
        for (size_t i = 0; i < count; i++)
            require(fabs(recording.samples[i]) <= 1 || is_float, "integers are scaled");
    }
    free(recording.samples);
    free(file.bytes);
    return 0;
}
