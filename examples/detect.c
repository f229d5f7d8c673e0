/* Detects objects in a stream of frames with a quantised SSD, without copying a frame. One thread
 * fills a ring of buffers, as a camera's driver would, while the other runs the model on the buffer
 * before. Each buffer is imported once; a dma-buf would go in just as this memfd does.
 *
 *     cc detect.c -o detect -pthread $(pkg-config --cflags --libs ferrule)
 *     ffmpeg -i street.mp4 -s 300x300 -f rawvideo -pix_fmt rgb24 - | ./detect ssd_u8.tflite
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <ferrule/ferrule.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SLOTS = 3
};

typedef struct slot {
    void *pixels;
    frl_buffer *buffer;
    bool has_frame; /* or else the stream has ended */
} slot;

typedef struct ring {
    slot slots[SLOTS];
    size_t frame_bytes;
    sem_t empty;
    sem_t filled;
} ring;

static void require(bool condition, const char *complaint)
{
    if (condition)
        return;
    fprintf(stderr, "%s\n", complaint);
    exit(1);
}

static void check(frl_error *error)
{
    require(!error, error ? frl_error_message(error) : "");
}

static slot make_slot(frl_network *network, size_t bytes)
{
    int fd = memfd_create("frame", 0);
    require(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0, "there is no memory for a frame");
    slot made = {mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), NULL, false};
    require(made.pixels != MAP_FAILED, "a frame cannot be mapped");
    frl_source source = {.size = sizeof source, .type = FRL_SOURCE_FD, .fd = fd, .bytes = bytes};
    check(frl_buffer_import(network, NULL, &source, &made.buffer));
    close(fd);
    return made;
}

static void *capture(void *argument)
{
    ring *frames = argument;
    bool more = true;
    for (size_t frame = 0; more; frame++) {
        slot *next = &frames->slots[frame % SLOTS];
        sem_wait(&frames->empty);
        more = next->has_frame = fread(next->pixels, frames->frame_bytes, 1, stdin) == 1;
        sem_post(&frames->filled);
    }
    return NULL;
}

static const float *floats_of(const frl_runner *runner, size_t index, size_t count)
{
    const frl_tensor *output = frl_runner_output(runner, index);
    require(frl_tensor_type(output) == FRL_FLOAT32 && frl_tensor_count(output) == count,
            "the model's outputs are not boxes, classes and scores");
    return frl_tensor_data(output);
}

/* An SSD gives boxes (top, left, bottom, right), classes and scores, the best first. */
static void report(const frl_runner *runner, size_t frame)
{
    size_t count = frl_tensor_count(frl_runner_output(runner, 2));
    const float *boxes = floats_of(runner, 0, 4 * count);
    const float *classes = floats_of(runner, 1, count);
    const float *scores = floats_of(runner, 2, count);
    for (size_t i = 0; i < count && scores[i] > 0.5; i++)
        printf("frame %zu: class %.0f, score %.2f, box %.2f %.2f %.2f %.2f\n", frame, classes[i],
               scores[i], boxes[4 * i], boxes[4 * i + 1], boxes[4 * i + 2], boxes[4 * i + 3]);
}

int main(int argc, char **argv)
{
    require(argc == 2, "usage: detect MODEL < FRAMES");
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    check(frl_model_open(argv[1], NULL, &model));
    check(frl_network_create(model, NULL, &network));
    check(frl_runner_create(network, &runner));
    require(frl_network_input_count(network) == 1 && frl_network_output_count(network) == 4,
            "the model is not an SSD with its post-processing");

    const frl_tensor *input = frl_network_input(network, 0);
    ring frames = {.frame_bytes = frl_tensor_bytes(input)};
    for (size_t i = 0; i < SLOTS; i++)
        frames.slots[i] = make_slot(network, frames.frame_bytes);
    sem_init(&frames.empty, 0, SLOTS);
    sem_init(&frames.filled, 0, 0);
    pthread_t camera;
    require(pthread_create(&camera, NULL, capture, &frames) == 0, "a thread cannot be started");

    for (size_t frame = 0;; frame++) {
        const slot *next = &frames.slots[frame % SLOTS];
        sem_wait(&frames.filled);
        if (!next->has_frame)
            break;
        check(frl_runner_bind_input_buffer(runner, 0, FRL_UINT8, frl_tensor_rank(input),
                                           frl_tensor_dims(input), next->buffer));
        check(frl_runner_run(runner));
        sem_post(&frames.empty);
        report(runner, frame);
    }
    printf("%llu bytes of the last frame were copied\n",
           (unsigned long long)frl_runner_counter(runner, "io_copied_bytes"));

    pthread_join(camera, NULL);
    frl_runner_free(runner);
    for (size_t i = 0; i < SLOTS; i++) {
        frl_buffer_free(frames.slots[i].buffer);
        munmap(frames.slots[i].pixels, frames.frame_bytes);
    }
    frl_network_free(network);
    frl_model_free(model);
    return 0;
}
