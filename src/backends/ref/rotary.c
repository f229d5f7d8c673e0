#include "backends/ref/kernels.h"

/* Where the table's row for that row of `x` starts. */
static int64_t table_row(const frl_array *table, const frl_array *x, int64_t row)
{
    int64_t start = 0;
    int64_t stride = table->dims[table->rank - 1];
    for (int back = 2; back <= table->rank; back++) {
        const int64_t size = table->dims[table->rank - back];
        start += row % size * stride;
        stride *= size;
        row /= x->dims[x->rank - back];
    }
    return start;
}

frl_error *frl_ref_rotary(const frl_call *call)
{
    const frl_array x = frl_call_input(call, 0);
    const frl_array cosines = frl_call_input(call, 1);
    const frl_array sines = frl_call_input(call, 2);
    const frl_array y = frl_call_output(call, 0);
    const int64_t depth = x.dims[x.rank - 1];
    const int64_t width = cosines.dims[cosines.rank - 1];
    const int64_t distance = frl_layer_int(call->layer, FRL_ATTR_INTERLEAVED) ? 1 : width / 2;
    const int64_t count = frl_array_span(&x, 0, x.rank);
    for (int64_t at = 0; at < count && frl_goes_on(call, at); at++) {
        const int64_t column = at % depth;
        frl_value value = frl_array_get(&x, at);
        if (column < width) {
            const double partner = column / distance % 2 ? frl_array_get(&x, at - distance).real
                                                         : -frl_array_get(&x, at + distance).real;
            value.real *=
                frl_array_get(&cosines, table_row(&cosines, &x, at / depth) + column).real;
            value.real +=
                partner * frl_array_get(&sines, table_row(&sines, &x, at / depth) + column).real;
        }
        frl_array_set(&y, at, value);
    }
    return NULL;
}
