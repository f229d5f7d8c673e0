#include "runtime/planning/strategies.h"

#include <string.h>

#include "base/error.h"
#include "numerics/checked.h"
#include "runtime/planning/lifetimes.h"

/* Finds, among the blocks that have been placed, those alive with a given one, in about linear time
 * overall: the steps are cut into spans, each of which lists its blocks. */
typedef struct placer {
    const frl_memory_request *request;
    size_t span_steps;
    size_t span_count;
    size_t *span_starts;
    size_t *span_counts;
    size_t *members;
    frl_ranked *order;
    frl_ranked *neighbours; /* ranked by offset */
} placer;

static bool start_placer(placer *self, frl_arena *arena, const frl_memory_request *request)
{
    size_t count = request->count;
    uint64_t lifetimes = 0;
    for (size_t i = 0; i < count; i++)
        lifetimes += request->last[i] - request->first[i];
    *self = (placer){request, 8 + (size_t)(lifetimes / (8 * count + 1))};
    self->span_count = frl_divide_up(frl_count_steps(request), self->span_steps);
    self->span_starts = frl_arena_allocate(arena, self->span_count + 1, sizeof(size_t));
    self->span_counts = frl_arena_allocate(arena, self->span_count, sizeof(size_t));
    self->order = frl_arena_allocate(arena, count, sizeof(frl_ranked));
    self->neighbours = frl_arena_allocate(arena, count, sizeof(frl_ranked));
    if (!self->span_starts || !self->span_counts || !self->order || !self->neighbours)
        return false;

    for (size_t i = 0; i < count; i++) {
        for (size_t span = request->first[i] / self->span_steps;
             span <= request->last[i] / self->span_steps; span++)
            self->span_starts[span + 1]++;
    }
    for (size_t span = 0; span < self->span_count; span++)
        self->span_starts[span + 1] += self->span_starts[span];
    self->members = frl_arena_allocate(arena, self->span_starts[self->span_count], sizeof(size_t));
    return self->members != NULL;
}

/* Lists the block's neighbours and returns how many there are. From then on it counts as placed. */
static size_t meet_neighbours(placer *self, size_t block)
{
    const frl_memory_request *request = self->request;
    size_t first = request->first[block];
    size_t last = request->last[block];
    size_t count = 0;
    for (size_t span = first / self->span_steps; span <= last / self->span_steps; span++) {
        size_t *members = self->members + self->span_starts[span];
        for (size_t i = 0; i < self->span_counts[span]; i++) {
            size_t other = members[i];
            size_t meeting = FRL_MAX(first, request->first[other]);
            if (meeting <= FRL_MIN(last, request->last[other]) &&
                meeting >= span * self->span_steps)
                self->neighbours[count++] = (frl_ranked){request->offsets[other], 0, other};
        }
        members[self->span_counts[span]++] = block;
    }
    return count;
}

typedef enum frl_ordering {
    LARGEST,
    BULKIEST,
    LONGEST,
    EARLIEST,
    ORDERING_COUNT
} frl_ordering;

static void sort_blocks(placer *self, frl_ordering ordering)
{
    const frl_memory_request *request = self->request;
    for (size_t i = 0; i < request->count; i++) {
        uint64_t bytes = request->bytes[i];
        uint64_t steps = request->last[i] - request->first[i] + 1;
        const uint64_t ranks[] = {~bytes, ~(bytes * steps), ~steps, request->first[i]};
        self->order[i] = (frl_ranked){ranks[ordering], 0, i};
    }
    frl_sort_ranked(self->order, request->count);
}

/* The start of the tightest gap between its neighbours that holds the block, or else their end. */
static size_t find_gap(placer *self, size_t block)
{
    const frl_memory_request *request = self->request;
    size_t count = meet_neighbours(self, block);
    frl_sort_ranked(self->neighbours, count);
    size_t best = SIZE_MAX;
    size_t tightest = SIZE_MAX;
    size_t start = 0;
    for (size_t i = 0; i < count; i++) {
        size_t offset = (size_t)self->neighbours[i].rank;
        if (offset >= start + request->bytes[block] && offset - start < tightest) {
            tightest = offset - start;
            best = start;
        }
        size_t end = offset + request->bytes[self->neighbours[i].block];
        start = FRL_MAX(start, frl_round_up(end, request->alignments[block]));
    }
    return best == SIZE_MAX ? start : best;
}

/* Returns the arena's size, and moves the block that ends highest to the front for the next try. */
static size_t place_in_order(placer *self)
{
    const frl_memory_request *request = self->request;
    size_t size = 0;
    size_t highest = 0;
    memset(self->span_counts, 0, self->span_count * sizeof(size_t));
    for (size_t i = 0; i < request->count; i++) {
        size_t block = self->order[i].block;
        request->offsets[block] = find_gap(self, block);
        if (request->offsets[block] + request->bytes[block] > size) {
            size = request->offsets[block] + request->bytes[block];
            highest = i;
        }
    }
    frl_ranked culprit = self->order[highest];
    memmove(self->order + 1, self->order, highest * sizeof(frl_ranked));
    self->order[0] = culprit;
    return size;
}

/* Meeting every neighbour takes quadratic time where thousands of blocks are alive together. */
static frl_error *find_crowding(frl_arena *arena, const frl_memory_request *request, bool *crowded)
{
    enum {
        MOST_NEIGHBOURS = 256
    };
    const size_t *alive = frl_weigh_steps(arena, request, NULL);
    if (!alive)
        return frl_out_of_memory();
    uint64_t meetings = 0;
    for (size_t i = 0; i < request->count; i++)
        meetings += alive[request->first[i]];
    *crowded = meetings > (uint64_t)MOST_NEIGHBOURS * request->count;
    return NULL;
}

/* For a crowd: a block takes over the place of an earlier one of its size, or gets a new one. */
static frl_error *place_by_size(frl_arena *arena, const frl_memory_request *request, bool apart)
{
    size_t count = request->count;
    const frl_ranked *beginnings = frl_rank_blocks(arena, count, request->bytes, request->first);
    const frl_ranked *endings = frl_rank_blocks(arena, count, request->bytes, request->last);
    if (!beginnings || !endings)
        return frl_out_of_memory();
    size_t alignment = 1;
    for (size_t i = 0; i < count; i++)
        alignment = FRL_MAX(alignment, request->alignments[i]);

    size_t *places = apart ? request->buffers : request->offsets;
    size_t end = 0;
    for (size_t i = 0, ended = 0; i < count; i++) {
        size_t block = beginnings[i].block;
        ended = endings[ended].rank == beginnings[i].rank ? ended : i;
        request->buffers[block] = request->offsets[block] = 0;
        if (request->last[endings[ended].block] < request->first[block]) {
            places[block] = places[endings[ended++].block];
        } else {
            places[block] = end;
            end += apart ? 1 : frl_round_up(request->bytes[block], alignment);
        }
    }
    return NULL;
}

/* Largest first usually meets the lower bound at once. If it does not, a few more orders are tried.
 */
frl_error *frl_place_at_offsets(void *arena, const frl_memory_request *request)
{
    enum {
        TRIES_PER_ORDERING = 6,
        SLACK_DIVISOR = 100,
        SLACK_BYTES = 256
    };
    bool crowded = false;
    FRL_TRY(find_crowding(arena, request, &crowded));
    if (crowded)
        return place_by_size(arena, request, false);

    size_t bound = 0;
    placer self;
    size_t *best = frl_arena_allocate(arena, request->count, sizeof *best);
    FRL_TRY(frl_lower_bound(arena, request, &bound));
    if (!best || !start_placer(&self, arena, request))
        return frl_out_of_memory();

    size_t least = request->count ? SIZE_MAX : 0;
    size_t good_enough = bound + bound / SLACK_DIVISOR + SLACK_BYTES;
    for (int try = 0; try < ORDERING_COUNT * TRIES_PER_ORDERING && least > good_enough; try++) {
        if (try % TRIES_PER_ORDERING == 0)
            sort_blocks(&self, (frl_ordering)(try / TRIES_PER_ORDERING));
        size_t size = place_in_order(&self);
        if (size < least) {
            least = size;
            memcpy(best, request->offsets, request->count * sizeof *best);
        }
    }
    memcpy(request->offsets, best, request->count * sizeof *best);
    memset(request->buffers, 0, request->count * sizeof *request->buffers);
    return NULL;
}

/* Largest first, so that a buffer is the size of its first block and later buffers are smaller. */
frl_error *frl_place_in_buffers(void *arena, const frl_memory_request *request)
{
    bool crowded = false;
    FRL_TRY(find_crowding(arena, request, &crowded));
    if (crowded)
        return place_by_size(arena, request, true);

    placer self;
    size_t *taken_at = frl_arena_allocate(arena, request->count, sizeof *taken_at);
    if (!taken_at || !start_placer(&self, arena, request))
        return frl_out_of_memory();
    sort_blocks(&self, LARGEST);
    size_t buffer_count = 0;
    for (size_t turn = 1; turn <= request->count; turn++) {
        size_t block = self.order[turn - 1].block;
        for (size_t i = meet_neighbours(&self, block); i-- > 0;)
            taken_at[request->buffers[self.neighbours[i].block]] = turn;
        size_t free_end = buffer_count;
        while (free_end > 0 && taken_at[free_end - 1] == turn)
            free_end--;
        request->buffers[block] = free_end ? free_end - 1 : buffer_count++;
        request->offsets[block] = 0;
    }
    return NULL;
}
