#include "distance.h"

#include <math.h>

#include "tensors.h"

void distance_add(distance *sum, const frl_tensor *actual, const frl_tensor *expected)
{
    const size_t count = frl_tensor_count(expected);
    const bool matches = frl_tensor_count(actual) == count;
    sum->are_indices =
        !frl_type_is_float(frl_tensor_type(expected)) && !frl_tensor_scale_count(expected);
    for (size_t i = 0; i < count; i++) {
        const double wanted = tensor_value(expected, i);
        const double got = matches ? tensor_value(actual, i) : 0;
        if (sum->are_indices) {
            sum->differences += !matches || got != wanted;
            sum->sizes++;
        } else if (isfinite(wanted) && isfinite(got)) {
            sum->differences += (got - wanted) * (got - wanted);
            sum->sizes += wanted * wanted;
        } else if (got != wanted && !(isnan(got) && isnan(wanted))) {
            sum->differences = INFINITY;
        }
    }
}

double distance_value(const distance *sum)
{
    const double share = sum->differences == 0 ? 0 : sum->differences / sum->sizes;
    return sum->are_indices ? share : sqrt(share);
}

void distances_print(const distance *all, size_t count, const frl_runner *named)
{
    for (size_t i = 0; i < count; i++)
        print_line("%-10s %.3g%% %s output '%s'", i ? "" : "error", 100 * distance_value(&all[i]),
                   all[i].are_indices ? "of the values of" : "in",
                   frl_tensor_name(frl_runner_output(named, i)));
}

void distances_write(frl_json *out, const distance *all, size_t count, const frl_runner *named)
{
    frl_json_array(out, "outputs");
    for (size_t i = 0; i < count; i++) {
        frl_json_object(out, NULL);
        frl_json_string(out, "name", frl_tensor_name(frl_runner_output(named, i)));
        frl_json_real(out, "error", distance_value(&all[i]));
        frl_json_end(out);
    }
    frl_json_end(out);
}
