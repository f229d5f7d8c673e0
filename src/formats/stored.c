#include "formats/stored.h"

#include "graph/model.h"

const uint8_t *frl_unpack_bits(frl_graph *graph, const uint8_t *packed, size_t count, unsigned bits,
                               bool is_signed)
{
    unsigned sign = is_signed ? 1U << (bits - 1) : 0;
    uint8_t *values = frl_graph_allocate(graph, count, 1);
    for (size_t i = 0; values && i < count; i++) {
        uint64_t first_bit = (uint64_t)i * bits;
        unsigned field = (unsigned)packed[first_bit / 8] >> first_bit % 8 & ((1U << bits) - 1);
        values[i] = (uint8_t)((field ^ sign) - sign);
    }
    if (values)
        frl_model_add_extent(graph, packed, count / (8 / bits));
    return values;
}

const uint8_t *frl_tidy_bools(frl_graph *graph, const uint8_t *stored, size_t count)
{
    size_t tidy = 0;
    while (tidy < count && stored[tidy] <= 1)
        tidy++;
    if (tidy == count)
        return stored;
    uint8_t *values = frl_graph_allocate(graph, count, 1);
    for (size_t i = 0; values && i < count; i++)
        values[i] = stored[i] != 0;
    return values;
}
