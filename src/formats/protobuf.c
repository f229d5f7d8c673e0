#include "formats/protobuf.h"

#include <string.h>

#include "numerics/half.h"

typedef struct field {
    const uint8_t *start;
    uint64_t number;
    frl_wire wire;
    uint64_t value;
    frl_proto bytes;
} field;

static bool give_up(frl_proto *rest, const uint8_t *at, bool overruns)
{
    if (!rest->fault->at)
        *rest->fault = (frl_proto_fault){at, overruns};
    rest->size = 0;
    return false;
}

static bool take_bytes(frl_proto *rest, uint64_t size, frl_proto *taken)
{
    if (size > rest->size)
        return give_up(rest, rest->bytes, true);
    *taken = (frl_proto){rest->bytes, (size_t)size, rest->fault};
    rest->bytes += size;
    rest->size -= (size_t)size;
    return true;
}

static bool take_long_varint(frl_proto *rest, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        frl_proto byte;
        if (!take_bytes(rest, 1, &byte))
            return false;
        *value |= (uint64_t)(*byte.bytes & 0x7f) << shift;
        if (*byte.bytes < 0x80)
            return true;
    }
    return give_up(rest, rest->bytes, false);
}

static inline bool take_varint(frl_proto *rest, uint64_t *value)
{
    if (!rest->size || *rest->bytes >= 0x80)
        return take_long_varint(rest, value);
    *value = *rest->bytes++;
    rest->size--;
    return true;
}

static bool take_number(frl_proto *rest, frl_wire wire, uint64_t *value)
{
    if (wire == FRL_WIRE_VARINT)
        return take_varint(rest, value);
    if (wire != FRL_WIRE_32 && wire != FRL_WIRE_64)
        return give_up(rest, rest->bytes, false);
    frl_proto fixed;
    if (!take_bytes(rest, wire == FRL_WIRE_32 ? 4 : 8, &fixed))
        return false;
    *value = 0;
    for (size_t i = 0; i < fixed.size; i++)
        *value |= (uint64_t)fixed.bytes[i] << 8 * i;
    return true;
}

static inline bool take_field(frl_proto *rest, field *taken)
{
    uint64_t tag;
    *taken = (field){.start = rest->bytes};
    if (!take_varint(rest, &tag))
        return false;
    taken->number = tag >> 3;
    taken->wire = (frl_wire)(tag & 7);
    if (!taken->number)
        return give_up(rest, taken->start, false);
    if (taken->wire != FRL_WIRE_BYTES)
        return take_number(rest, taken->wire, &taken->value);
    return take_varint(rest, &taken->value) && take_bytes(rest, taken->value, &taken->bytes);
}

static bool find_field(frl_proto *rest, uint32_t number, field *found)
{
    while (rest->size && take_field(rest, found)) {
        if (found->number == number)
            return true;
    }
    return false;
}

bool frl_proto_next(frl_proto *rest, uint32_t number, frl_proto *item)
{
    field found;
    if (!find_field(rest, number, &found))
        return false;
    if (found.wire != FRL_WIRE_BYTES)
        return give_up(rest, found.start, false);
    *item = found.bytes;
    return true;
}

size_t frl_proto_count(frl_proto message, uint32_t number)
{
    size_t count = 0;
    for (frl_proto item; frl_proto_next(&message, number, &item);)
        count++;
    return count;
}

frl_proto frl_proto_get(frl_proto message, uint32_t number)
{
    frl_proto last = {.fault = message.fault};
    for (frl_proto item; frl_proto_next(&message, number, &item);)
        last = item;
    return last;
}

static uint64_t last_number(frl_proto_numbers numbers, uint64_t last)
{
    for (uint64_t value; frl_proto_next_number(&numbers, &value);)
        last = value;
    return last;
}

int64_t frl_proto_int(frl_proto message, uint32_t number, int64_t fallback)
{
    frl_proto_numbers numbers = frl_proto_numbers_of(message, number, FRL_WIRE_VARINT);
    return (int64_t)last_number(numbers, (uint64_t)fallback);
}

float frl_proto_float(frl_proto message, uint32_t number)
{
    frl_proto_numbers numbers = frl_proto_numbers_of(message, number, FRL_WIRE_32);
    return frl_float_from_bits((uint32_t)last_number(numbers, 0));
}

bool frl_proto_is(frl_proto string, const char *text)
{
    return frl_proto_equal(string, (frl_proto){(const uint8_t *)text, strlen(text), NULL});
}

bool frl_proto_equal(frl_proto a, frl_proto b)
{
    return a.size == b.size && (!a.size || !memcmp(a.bytes, b.bytes, a.size));
}

frl_proto_numbers frl_proto_numbers_of(frl_proto message, uint32_t number, frl_wire wire)
{
    return (frl_proto_numbers){.rest = message, .number = number, .wire = wire};
}

bool frl_proto_next_number(frl_proto_numbers *numbers, uint64_t *value)
{
    while (!numbers->packed.size) {
        field found;
        if (!find_field(&numbers->rest, numbers->number, &found))
            return false;
        if (found.wire == numbers->wire) {
            *value = found.value;
            return true;
        }
        if (found.wire != FRL_WIRE_BYTES)
            return give_up(&numbers->rest, found.start, false);
        numbers->packed = found.bytes;
    }
    return take_number(&numbers->packed, numbers->wire, value);
}

size_t frl_proto_count_numbers(frl_proto_numbers numbers)
{
    size_t count = 0;
    for (uint64_t value; frl_proto_next_number(&numbers, &value);)
        count++;
    return count;
}
