#ifndef PLANTED_H
#define PLANTED_H

#include <ferrule/backend.h>
#include <string.h>

/* The backend's state is its context, whose option `fault` names the one that is planted. */
static inline bool has_fault(const void *context, const char *name)
{
    const char *fault = frl_context_option(context, "fault");
    return fault && strcmp(fault, name) == 0;
}

extern const frl_buffer_kind device_kind;
void *device_address(void *handle, size_t offset);

#endif
