/* The ranges of element types, and access to an element whatever its type. */
#ifndef FERRULE_NUMERICS_ELEMENTS_H
#define FERRULE_NUMERICS_ELEMENTS_H

#include "ferrule/ferrule.h"

FRL_API bool frl_type_is_float(frl_type type);
/* bool is neither a float nor an integer. */
FRL_API bool frl_type_is_integer(frl_type type);
FRL_API bool frl_type_is_signed(frl_type type);
/* The range of an integer type or bool. That of uint64 is cut short at INT64_MAX. */
FRL_API int64_t frl_type_min(frl_type type);
FRL_API int64_t frl_type_max(frl_type type);

FRL_API double frl_load_float(const void *data, frl_type type, size_t index);
/* A float is truncated and saturated, with NaN as 0. uint64 comes as its bits. */
FRL_API int64_t frl_load_int(const void *data, frl_type type, size_t index);
/* An integer type takes the value truncated and saturated, with NaN as 0. */
FRL_API void frl_store_float(void *data, frl_type type, size_t index, double value);
/* An integer type takes the value's low bits. */
FRL_API void frl_store_int(void *data, frl_type type, size_t index, int64_t value);

#endif
