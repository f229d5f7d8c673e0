/* Protocol Buffers, read in place. Nothing is allocated, and nothing is read outside the bytes
 * given. A malformed field ends its message early and is noted in the fault, which the caller
 * checks. */
#ifndef FRL_FORMATS_PROTOBUF_H
#define FRL_FORMATS_PROTOBUF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum frl_wire {
    FRL_WIRE_VARINT = 0,
    FRL_WIRE_64 = 1,
    FRL_WIRE_BYTES = 2,
    FRL_WIRE_32 = 5,
} frl_wire;

/* The first thing found wrong in a message, or in any within it. */
typedef struct frl_proto_fault {
    const uint8_t *at; /* NULL if there is none */
    bool overruns;     /* the field runs past the end of its message */
} frl_proto_fault;

/* A message or a string. An absent one has no `bytes`, and reads as empty. */
typedef struct frl_proto {
    const uint8_t *bytes;
    size_t size;
    frl_proto_fault *fault;
} frl_proto;

/* Takes the next message or string of field `number` off the front of `rest`. */
bool frl_proto_next(frl_proto *rest, uint32_t number, frl_proto *item);
size_t frl_proto_count(frl_proto message, uint32_t number);
/* Of a field that is given more than once, these return the last. */
frl_proto frl_proto_get(frl_proto message, uint32_t number);
int64_t frl_proto_int(frl_proto message, uint32_t number, int64_t fallback);
float frl_proto_float(frl_proto message, uint32_t number);

bool frl_proto_is(frl_proto string, const char *text);
bool frl_proto_equal(frl_proto a, frl_proto b);

/* A place in a repeated field of numbers, packed or not. */
typedef struct frl_proto_numbers {
    frl_proto rest;
    frl_proto packed;
    uint32_t number;
    frl_wire wire;
} frl_proto_numbers;

frl_proto_numbers frl_proto_numbers_of(frl_proto message, uint32_t number, frl_wire wire);
/* A float comes as its bits. */
bool frl_proto_next_number(frl_proto_numbers *numbers, uint64_t *value);
size_t frl_proto_count_numbers(frl_proto_numbers numbers);

#endif
