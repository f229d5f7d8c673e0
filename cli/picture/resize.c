#include <math.h>
#include <stdlib.h>

#include "picture.h"

/* Makes `to` items of `length` values from `from` such items. When it shrinks, the triangle widens
 * so that every item counts; at the ends the weights that are left are scaled up to 1. */
static void resample(const float *source, size_t from, float *target, size_t to, size_t length)
{
    double step = (double)from / (double)to;
    double radius = fmax(step, 1);
    double *sums = allocate(length, sizeof *sums);
    for (size_t i = 0; i < to; i++) {
        double centre = ((double)i + 0.5) * step - 0.5;
        size_t first = (size_t)fmax(ceil(centre - radius), 0);
        size_t last = (size_t)fmin(centre + radius, (double)(from - 1));
        double total = 0;
        for (size_t tap = first; tap <= last; tap++) {
            double weight = 1 - fabs((double)tap - centre) / radius;
            total += weight;
            for (size_t k = 0; k < length; k++)
                sums[k] += weight * source[tap * length + k];
        }
        for (size_t k = 0; k < length; k++) {
            target[i * length + k] = (float)(sums[k] / total);
            sums[k] = 0;
        }
    }
    free(sums);
}

float *picture_resize(const picture *image, extent size)
{
    extent own = picture_extent(image);
    size_t row_length = size.width * size.channels;
    float *row = allocate(own.width, size.channels * sizeof *row);
    float *narrowed = allocate(own.height, row_length * sizeof *narrowed);
    for (size_t y = 0; y < own.height; y++) {
        picture_row(image, y, size.channels, row);
        resample(row, own.width, narrowed + y * row_length, size.width, size.channels);
    }
    float *pixels = allocate(size.height, row_length * sizeof *pixels);
    resample(narrowed, own.height, pixels, size.height, row_length);
    free(narrowed);
    free(row);
    return pixels;
}
