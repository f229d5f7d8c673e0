/* What a descriptor allows, and keeping the processor's caches in step with a dma-buf. */
#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>

#include "runtime/running/runner.h"

/* Linux's own numbers. A toolchain for musl, or an old one, lacks the headers that have them. */
#define DMA_BUF_IOCTL_SYNC _IOW('b', 0, uint64_t)
enum {
    DMA_BUF_SYNC_START = 0,
    DMA_BUF_SYNC_READ = 1,
    DMA_BUF_SYNC_RW = 3,
    DMA_BUF_SYNC_END = 4,
    SEAL_FUTURE_WRITE = 0x10,
};

static bool synchronise(int descriptor, uint64_t flags)
{
    int result = 0;
    do
        result = ioctl(descriptor, DMA_BUF_IOCTL_SYNC, &flags);
    while (result && (errno == EINTR || errno == EAGAIN));
    return !result;
}

frl_error *frl_buffer_keep_descriptor(frl_buffer *buffer, const frl_kind *kind)
{
    frl_source *source = &buffer->source;
    const int own = fcntl(source->fd, F_DUPFD_CLOEXEC, 0);
    if (own < 0)
        return frl_error_create(FRL_ERROR_IO, "descriptor %d: %s", source->fd, strerror(errno));
    source->fd = own;
    buffer->owns_descriptor = true;
    const int seals = fcntl(own, F_GET_SEALS);
    source->is_read_only |= (fcntl(own, F_GETFL) & O_ACCMODE) == O_RDONLY ||
                            (seals > 0 && seals & (F_SEAL_WRITE | SEAL_FUTURE_WRITE));
    /* A device synchronises its own imports. Only a dma-buf answers this request. */
    buffer->needs_sync = frl_kind_is_host(kind) &&
                         synchronise(own, DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ) &&
                         synchronise(own, DMA_BUF_SYNC_END | DMA_BUF_SYNC_READ);
    return NULL;
}

/* The inputs, and then the outputs. */
static frl_error *synchronise_port(const frl_runner *runner, size_t port, uint64_t moment)
{
    const frl_network *network = runner->network;
    const bool is_input = port < network->input_count;
    const frl_value *value =
        &runner->values[is_input ? network->program->inputs[port]
                                 : network->program->outputs[port - network->input_count]];
    const uint64_t access = is_input ? DMA_BUF_SYNC_READ : DMA_BUF_SYNC_RW;
    if (!value->buffer || !value->buffer->needs_sync ||
        synchronise(value->buffer->source.fd, moment | access))
        return NULL;
    return frl_error_create(FRL_ERROR_IO, "cannot synchronise the dma-buf of '%s': %s",
                            value->tensor.name, strerror(errno));
}

frl_error *frl_access_begin(frl_runner *runner)
{
    const size_t ports = runner->network->input_count + runner->network->output_count;
    for (; runner->accessed_ports < ports; runner->accessed_ports++)
        FRL_TRY(synchronise_port(runner, runner->accessed_ports, DMA_BUF_SYNC_START));
    return NULL;
}

frl_error *frl_access_end(frl_runner *runner, frl_error *error)
{
    while (runner->accessed_ports) {
        frl_error *own = synchronise_port(runner, --runner->accessed_ports, DMA_BUF_SYNC_END);
        if (error)
            frl_error_free(own);
        else
            error = own;
    }
    return error;
}
