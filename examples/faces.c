/* Finds a face in one NV12 frame, and meanwhile the landmarks in the frame before, from one thread.
 *     ffmpeg -i me.mp4 -s 1280x720 -f rawvideo -pix_fmt nv12 - | ./faces DETECTOR LANDMARKS */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "blazeface.h"

#define FRAMES "nv12 1280x720"
#define BYTES ((size_t)1280 * 720 * 3 / 2)

static void check(frl_error *error)
{
    if (error)
        errx(1, "%s", frl_error_message(error));
}

static frl_runner *load(const char *path, const char *frames, frl_network **network)
{
    frl_options *options;
    frl_model *model;
    frl_runner *runner;
    check(frl_options_create(&options));
    check(frl_options_set(options, "frame", frames));
    check(frl_model_open(path, options, &model));
    check(frl_network_create(model, options, network));
    check(frl_runner_create(*network, &runner));
    return runner;
}

static void start(frl_runner *runner, frl_buffer *frame, const frl_crop *crop, struct pollfd *done)
{
    check(frl_runner_bind_input_buffer(runner, 0, FRL_UINT8, 2, (int64_t[]){1080, 1280}, frame));
    check(frl_runner_set_crop(runner, 0, crop));
    check(frl_runner_descriptor(runner, &done->fd));
    check(frl_runner_start(runner));
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: faces DETECTOR LANDMARKS < FRAMES");
    frl_network *network;
    frl_runner *marker = load(argv[2], FRAMES " std=255", &network);
    frl_runner *finder = load(argv[1], FRAMES " letterbox mean=127.5 std=127.5", &network);
    frl_buffer *ring[3];
    void *pixels[3];
    for (int i = 0; i < 3; i++) { /* a camera's dma-bufs would go in just as these memfds do */
        frl_source from = {sizeof from, FRL_SOURCE_FD, NULL, memfd_create("", 0), .bytes = BYTES};
        pixels[i] = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, from.fd, 0);
        if (pixels[i] == MAP_FAILED || ftruncate(from.fd, BYTES))
            err(1, "a frame");
        check(frl_buffer_import(network, NULL, &from, &ring[i]));
    }
    struct pollfd finding = {-1, POLLIN, 0}, marking = finding;
    for (int frame = 0; frame == 0 || finding.fd >= 0; frame++) {
        frl_crop face;
        finding.fd = -1;
        if (fread(pixels[frame % 3], BYTES, 1, stdin))
            start(finder, ring[frame % 3], NULL, &finding);
        if (marking.fd >= 0 && poll(&marking, 1, -1)) {
            check(frl_runner_wait(marker));
            const float *points = frl_tensor_data(frl_runner_output(marker, 0));
            const frl_point nose = frl_runner_to_frame(marker, 0, points[3], points[4]);
            printf("frame %d: the nose is at %.0f %.0f\n", frame - 1, nose.x, nose.y);
        }
        marking.fd = -1;
        if (finding.fd >= 0 && poll(&finding, 1, -1)) {
            check(frl_runner_wait(finder));
            if (find_face(finder, &face))
                start(marker, ring[frame % 3], &face, &marking);
        }
    }
}
