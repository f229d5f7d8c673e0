/* Plug-ins that must not load, one for each macro. */
#include "ferrule/backend.h"

#ifdef NO_ENTRY
FRL_API extern const int unrelated_library;
const int unrelated_library = 1;
#else
static bool supports(void *state, const frl_layer *layer, frl_reason *reason)
{
    return false;
}

const frl_backend *frl_plugin_backend(uint32_t library_abi)
{
    static frl_backend backend = {sizeof backend, FRL_BACKEND_ABI, .name = "unfit",
                                  .supports = supports};
#ifdef NEWER_ABI
    backend.abi_version++;
#endif
#ifdef DECLINES
    return library_abi ? NULL : &backend;
#endif
    return &backend;
}
#endif
