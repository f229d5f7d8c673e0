/* The reports' functions in a build without them, so that the same programs link. As no comparison
 * or profile can be created, the calls that take one have nothing to do. */
#include "ferrule/inspect.h"

#include "base/error.h"

static frl_error *left_out(void)
{
    return frl_error_create(FRL_ERROR_UNSUPPORTED,
                            "this build has no explanations, comparisons or profiles, as it was "
                            "made with FERRULE_REPORTS=OFF");
}

frl_error *frl_runner_explain(frl_runner *runner, frl_report_format format, frl_write_fn *write,
                              void *user)
{
    return left_out();
}

frl_error *frl_comparison_create(frl_runner *runner, frl_comparison **comparison)
{
    *comparison = NULL;
    return left_out();
}

void frl_comparison_free(frl_comparison *comparison)
{
}

void frl_comparison_set_tolerance(frl_comparison *comparison, double tolerance)
{
}

frl_error *frl_comparison_expect(frl_comparison *comparison, const char *name, frl_type type,
                                 int rank, const int64_t *dims, const void *data)
{
    return left_out();
}

frl_error *frl_comparison_run(frl_comparison *comparison, const frl_options *against)
{
    return left_out();
}

bool frl_comparison_differs(const frl_comparison *comparison)
{
    return false;
}

const frl_difference *frl_comparison_output(const frl_comparison *comparison, size_t index)
{
    return NULL;
}

const frl_difference *frl_comparison_layer(const frl_comparison *comparison, size_t index)
{
    return NULL;
}

const frl_difference *frl_comparison_first(const frl_comparison *comparison)
{
    return NULL;
}

frl_error *frl_comparison_save_case(const frl_comparison *comparison, const char *path)
{
    return left_out();
}

frl_error *frl_comparison_report(const frl_comparison *comparison, frl_report_format format,
                                 frl_write_fn *write, void *user)
{
    return left_out();
}

frl_error *frl_profile_create(frl_runner *runner, frl_profile **profile)
{
    *profile = NULL;
    return left_out();
}

void frl_profile_free(frl_profile *profile)
{
}

frl_error *frl_profile_run(frl_profile *profile)
{
    return left_out();
}

frl_error *frl_profile_measure_ceilings(frl_profile *profile)
{
    return left_out();
}

const frl_cost *frl_profile_step(frl_profile *profile, size_t index)
{
    return NULL;
}

frl_error *frl_profile_report(frl_profile *profile, frl_report_format format, frl_write_fn *write,
                              void *user)
{
    return left_out();
}

void frl_profile_show_slowest(frl_profile *profile, size_t count)
{
}
