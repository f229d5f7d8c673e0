#include "tensors.h"

phrase scale_phrase(const frl_tensor *tensor)
{
    phrase result = {""};
    if (frl_tensor_scale_count(tensor) == 1)
        snprintf(result.text, sizeof result.text, ", scale %g, zero point %d",
                 frl_tensor_scale(tensor, 0), (int)frl_tensor_zero_point(tensor, 0));
    if (frl_tensor_scale_count(tensor) > 1)
        snprintf(result.text, sizeof result.text, ", %zu scales along axis %d",
                 frl_tensor_scale_count(tensor), frl_tensor_scale_axis(tensor));
    return result;
}

void tensor_print(const char *heading, const frl_tensor *tensor)
{
    phrase shape =
        shape_phrase(frl_tensor_type(tensor), frl_tensor_rank(tensor), frl_tensor_dims(tensor));
    print_line("%-10s '%s' %s%s", heading, frl_tensor_name(tensor), shape.text,
               scale_phrase(tensor).text);
}

void tensor_begin_json(frl_json *out, const frl_tensor *tensor, int rank, const int64_t *dims)
{
    frl_json_object(out, NULL);
    frl_json_string(out, "name", frl_tensor_name(tensor));
    frl_json_string(out, "dtype", frl_type_name(frl_tensor_type(tensor)));
    frl_json_shape(out, "shape", rank, dims);
    size_t scales = frl_tensor_scale_count(tensor);
    if (scales == 1) {
        frl_json_real(out, "scale", frl_tensor_scale(tensor, 0));
        frl_json_integer(out, "zero_point", frl_tensor_zero_point(tensor, 0));
    } else if (scales > 1) {
        frl_json_integer(out, "scale_axis", frl_tensor_scale_axis(tensor));
    }
}

double tensor_value(const frl_tensor *tensor, size_t index)
{
    double stored = frl_load_float(frl_tensor_data(tensor), frl_tensor_type(tensor), index);
    size_t scales = frl_tensor_scale_count(tensor);
    if (scales == 0)
        return stored;
    for (int axis = frl_tensor_rank(tensor) - 1; scales > 1 && axis > frl_tensor_scale_axis(tensor);
         axis--)
        index /= (size_t)frl_tensor_dims(tensor)[axis];
    index %= scales;
    return frl_tensor_scale(tensor, index) * (stored - frl_tensor_zero_point(tensor, index));
}
