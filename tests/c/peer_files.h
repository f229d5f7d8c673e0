/* Small model files in the peers' formats, for the tests of the replacement libraries. */
#ifndef FRL_TESTS_PEER_FILES_H
#define FRL_TESTS_PEER_FILES_H

#include <stddef.h>
#include <stdint.h>

typedef struct peer_file {
    _Alignas(16) uint8_t bytes[4096];
    size_t size;
} peer_file;

/* Three signatures. The first is the main subgraph, whose tensors are listed in their order:
 *
 *   "pair"   a and b, float [2, 3]; product = negated * b; stored, the product as int8 with the
 *            scale 0.5 and zero point 3; found, the places where a is not 0; negated = -a
 *   "store"  puts x, float [3] or any other length, in a resource variable, and gives y = -x
 *   "load"   gives y = x + that variable */
void write_tflite_file(peer_file *file);

/* Of x, float ["n", 3], and the scalar `scale`: y = x * scale, and found = NonZero(x). Its metadata
 * has "colour" = "red". */
void write_onnx_file(peer_file *file);

#endif
