/* What people have been seen to open in place of a model. */
#include <ctype.h>

#include "formats/formats.h"

typedef struct mistake {
    size_t offset;
    const char *mark; /* letters match in either case */
    const char *what;
} mistake;

#define PAGE "a web page; download the raw file instead"
#define PICKLE "a Python pickle, as PyTorch writes; export the model to ONNX"
#define TENSORFLOW "a TensorFlow graph; convert it to TFLite or ONNX"

static const mistake mistakes[] = {
    {0, FRL_LFS_MARK, FRL_LFS_POINTER},
    {0, "<!doctype", PAGE},
    {0, "<html", PAGE},
    {0, "<?xml", "XML, as a server's error or OpenVINO's graph is"},
    {0, "PK\3\4", "a zip archive, as PyTorch and Keras files are; unpack it, or export the model"},
    {0, "\x89HDF", "an HDF5 file, as Keras writes; export the model to TFLite or ONNX"},
    {0, "\x80\x02", PICKLE},
    {0, "\x80\x03", PICKLE},
    {0, "\x80\x04", PICKLE},
    {0, "\x80\x05", PICKLE},
    {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
    {0, "\3757zXZ", "compressed with xz; unpack it first"},
    {0, "\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
    {0, "BZh", "compressed with bzip2; unpack it first"},
    {257, "ustar", "a tar archive; unpack it first"},
    {0, "\x08\x01\x12", TENSORFLOW},
    {4, "ORTM", "in ONNX Runtime's own format; give the .onnx file that it was made from"},
    {2, "PK\3\4", "a zip archive, as a MediaPipe task is; unpack it, and open a .tflite within"},
    {0, "GGUF", "a GGUF file, which holds weights but no graph"},
    {8, "{\"", "a safetensors file, which holds weights but no graph"},
    {0, "\x89PNG", "a picture"},
    {0, "\xff\xd8\xff", "a picture"},
    {0, "\x93NUMPY", "a NumPy array"},
};

static bool has_mark(const uint8_t *bytes, size_t size, const mistake *known)
{
    for (size_t i = 0; known->mark[i]; i++) {
        size_t place = known->offset + i;
        if (place >= size || toupper(bytes[place]) != toupper((uint8_t)known->mark[i]))
            return false;
    }
    return true;
}

/* The byte-order mark and the blanks that may come before text. */
static size_t preamble_size(const uint8_t *bytes, size_t size)
{
    size_t place = has_mark(bytes, size, &(mistake){0, "\xef\xbb\xbf"}) ? 3 : 0;
    while (place < size && isspace(bytes[place]))
        place++;
    return place;
}

const char *frl_mistaken_for_model(const uint8_t *bytes, size_t size)
{
    size_t preamble = preamble_size(bytes, size);
    for (size_t i = 0; i < FRL_COUNT_OF(mistakes); i++) {
        size_t skipped = mistakes[i].offset ? 0 : preamble;
        if (has_mark(bytes + skipped, size - skipped, &mistakes[i]))
            return mistakes[i].what;
    }
    static const char input_node[] = "\x12\x0bPlaceholder";
    return memmem(bytes, FRL_MIN(size, 4096), input_node, strlen(input_node)) ? TENSORFLOW : NULL;
}
