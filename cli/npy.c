#include "npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BIG_ENDIAN_HOST (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

static const char *const codes[] = {
    [FRL_FLOAT32] = "f4", [FRL_FLOAT16] = "f2", [FRL_FLOAT64] = "f8", [FRL_INT8] = "i1",
    [FRL_UINT8] = "u1",   [FRL_INT16] = "i2",   [FRL_UINT16] = "u2",  [FRL_INT32] = "i4",
    [FRL_UINT32] = "u4",  [FRL_INT64] = "i8",   [FRL_UINT64] = "u8",  [FRL_BOOL] = "b1",
};

typedef struct storage {
    bool swapped;
    bool column_major;
} storage;

/* The header is a Python dict. Returns where the key's value starts, or "". */
static const char *find_value(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    if (!found)
        return "";
    found += strlen(key);
    found += strspn(found, "'\" ");
    return *found == ':' ? found + 1 + strspn(found + 1, " ") : "";
}

static frl_error *parse_type(const char *text, array *values, storage *stored)
{
    if (*text == '[')
        return bad_input("the array holds records, not numbers");
    if (*text != '\'' && *text != '"')
        return bad_input("the .npy header is damaged: it gives no type");
    text++;
    stored->swapped = *text == (BIG_ENDIAN_HOST ? '<' : '>');
    const char *code = text + strspn(text, "<>|=");
    for (size_t type = 0; type < COUNT_OF(codes); type++) {
        if (codes[type] && strcspn(code, "'\"") == 2 && strncmp(code, codes[type], 2) == 0) {
            values->type = (frl_type)type;
            return NULL;
        }
    }
    return bad_input("the array's type is '%.*s', but only real numbers and bool can be read",
                     (int)strcspn(text, "'\""), text);
}

static frl_error *parse_shape(const char *text, array *values)
{
    if (*text != '(')
        return bad_input("the .npy header is damaged: it gives no shape");
    for (text += 1 + strspn(text + 1, " "); isdigit((unsigned char)*text);) {
        if (values->rank == FRL_MAX_RANK)
            return bad_input("the array has more than %d axes", FRL_MAX_RANK);
        char *end = NULL;
        values->dims[values->rank++] = strtoll(text, &end, 10);
        text = end + strspn(end, "L, ");
    }
    return *text == ')' ? NULL : bad_input("the .npy header is damaged: its shape is not numbers");
}

static frl_error *parse_header(const char *header, array *values, storage *stored)
{
    TRY(parse_type(find_value(header, "descr"), values, stored));
    TRY(parse_shape(find_value(header, "shape"), values));
    const char *order = find_value(header, "fortran_order");
    stored->column_major = strncmp(order, "True", 4) == 0;
    if (!stored->column_major && strncmp(order, "False", 5) != 0)
        return bad_input("the .npy header is damaged: it gives no order");
    return array_measure(values);
}

static size_t column_major_place(const array *values, size_t index)
{
    size_t place = 0;
    for (int axis = values->rank - 1; axis >= 0; axis--) {
        size_t size = (size_t)values->dims[axis];
        place = place * size + index % size;
        index /= size;
    }
    return place;
}

static void copy_values(const uint8_t *source, storage stored, array *values)
{
    size_t size = frl_type_size(values->type);
    uint8_t *target = values->data;
    for (size_t i = 0; i < values->count; i++, target += size) {
        size_t place = stored.column_major ? column_major_place(values, i) : i;
        for (size_t byte = 0; byte < size; byte++)
            target[byte] = source[place * size + (stored.swapped ? size - 1 - byte : byte)];
        if (values->type == FRL_BOOL)
            *target = *target != 0;
    }
}

frl_error *npy_read(const contents *file, array *values)
{
    *values = (array){0};
    const uint8_t *bytes = file->bytes;
    if (file->size < 12)
        return bad_input("the file is cut short within its .npy header");
    if (bytes[6] < 1 || bytes[6] > 3)
        return bad_input("this is version %d of .npy, but only 1 to 3 are known", bytes[6]);
    size_t start = bytes[6] == 1 ? 10 : 12;
    size_t length = 0;
    for (size_t i = start; i > 8; i--)
        length = length << 8 | bytes[i - 1];
    if (length > file->size - start)
        return bad_input("the file is cut short within its .npy header");

    char *header = memcpy(allocate(length + 1, 1), bytes + start, length);
    storage stored = {0};
    frl_error *error = parse_header(header, values, &stored);
    free(header);
    TRY(error);

    size_t present = file->size - start - length;
    if (present < array_bytes(values))
        return bad_input("the file is cut short: %s takes %zu bytes, but only %zu are there",
                         shape_phrase(values->type, values->rank, values->dims).text,
                         array_bytes(values), present);
    TRY(array_allocate(values));
    copy_values(bytes + start + length, stored, values);
    return NULL;
}

static char *make_header(frl_type type, int rank, const int64_t *dims, size_t *size)
{
    const char *order = BIG_ENDIAN_HOST ? ">" : "<";
    char *fields = format_text("{'descr': '%s%s', 'fortran_order': False, 'shape': (",
                               frl_type_size(type) == 1 ? "|" : order, codes[type]);
    for (int axis = 0; axis < rank; axis++)
        append_text(&fields, "%s%" PRId64, axis ? ", " : "", dims[axis]);
    append_text(&fields, "%s), }", rank == 1 ? "," : "");
    /* The values start at a multiple of 64 bytes, after ten bytes, the fields and a newline. */
    *size = (strlen(fields) + 11 + 63) / 64 * 64;
    int length = (int)*size - 10;
    char *header = format_text(NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 0xff, length >> 8,
                               length - 1, fields);
    free(fields);
    return header;
}

frl_error *npy_write(frl_draft *file, const char *path, const frl_tensor *tensor)
{
    frl_type type = frl_tensor_type(tensor);
    size_t count = frl_tensor_count(tensor);
    float *widened = type == FRL_BFLOAT16 ? allocate(count, sizeof *widened) : NULL;
    for (size_t i = 0; widened && i < count; i++)
        widened[i] = (float)frl_load_float(frl_tensor_data(tensor), type, i);
    type = widened ? FRL_FLOAT32 : type;
    size_t size = 0;
    char *header = make_header(type, frl_tensor_rank(tensor), frl_tensor_dims(tensor), &size);
    const frl_piece pieces[] = {
        {header, size},
        {widened ? widened : frl_tensor_data(tensor), count * frl_type_size(type)},
    };
    fflush(stdout);
    frl_error *error = frl_draft_write(file, path, COUNT_OF(pieces), pieces, true);
    free(header);
    free(widened);
    return error;
}
