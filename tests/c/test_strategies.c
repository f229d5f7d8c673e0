/* Placing blocks, on seeded random lifetimes, checked pair by pair. */
#include "numerics/checked.h"
#include "runtime/planning/lifetimes.h"
#include "runtime/planning/strategies.h"
#include "support.h"

enum {
    USUAL = 120,
    MOST = 1500
};

typedef struct blocks {
    size_t bytes[MOST];
    size_t alignments[MOST];
    size_t first[MOST];
    size_t last[MOST];
    size_t buffers[MOST];
    size_t offsets[MOST];
} blocks;

static size_t below(uint64_t *seed, size_t limit)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*seed >> 33) % limit;
}

static frl_memory_request draw(blocks *all, uint64_t seed)
{
    bool crowd = seed % 100 < 2;
    size_t count = crowd ? MOST : 1 + below(&seed, USUAL);
    for (size_t i = 0; i < count; i++) {
        all->bytes[i] = below(&seed, 10) ? below(&seed, crowd ? 20 : 100000) : 0;
        all->alignments[i] = (size_t)8 << below(&seed, 6);
        all->first[i] = below(&seed, count);
        all->last[i] = all->first[i] + below(&seed, !crowd && below(&seed, 8) ? 3 : count);
    }
    return (frl_memory_request){sizeof(frl_memory_request),
                                count,
                                all->bytes,
                                all->alignments,
                                all->first,
                                all->last,
                                true,
                                all->buffers,
                                all->offsets};
}

static bool any_collide(const blocks *all, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < i; j++) {
            if (all->buffers[i] == all->buffers[j] && all->bytes[i] && all->bytes[j] &&
                all->first[i] <= all->last[j] && all->first[j] <= all->last[i] &&
                all->offsets[i] < all->offsets[j] + all->bytes[j] &&
                all->offsets[j] < all->offsets[i] + all->bytes[i])
                return true;
        }
    }
    return false;
}

static size_t most_alive(const blocks *all, size_t count)
{
    size_t most = 0;
    for (size_t i = 0; i < count; i++) {
        size_t alive = 0;
        for (size_t j = 0; j < count; j++)
            alive +=
                all->first[j] <= all->first[i] && all->first[i] <= all->last[j] ? all->bytes[j] : 0;
        most = FRL_MAX(most, alive);
    }
    return most;
}

static void strategies_never_collide_and_the_validator_sees_all_that_do(void **state)
{
    frl_allocator allocator = frl_system_allocator();
    size_t collisions = 0;
    for (uint64_t seed = 0; seed < 400; seed++) {
        frl_arena arena = {.allocator = &allocator};
        blocks all = {0};
        frl_memory_request request = draw(&all, seed);
        size_t bound = 0;
        assert_ok(frl_lower_bound(&arena, &request, &bound));
        assert_int_equal(bound, most_alive(&all, request.count));

        request.offsets_allowed = seed % 2;
        assert_ok((seed % 2 ? frl_place_at_offsets : frl_place_in_buffers)(&arena, &request));
        assert_false(any_collide(&all, request.count));
        assert_ok(frl_check_placement(&arena, &request));

        size_t moved = (size_t)seed % request.count;
        all.buffers[moved] = all.offsets[moved] = 0;
        frl_error *error = frl_check_placement(&arena, &request);
        assert_int_equal(error != NULL, any_collide(&all, request.count));
        collisions += error != NULL;
        frl_error_free(error);

        all.offsets[moved] = 4;
        assert_error(frl_check_placement(&arena, &request), FRL_ERROR_BACKEND, "block");
        frl_arena_free(&arena);
    }
    assert_in_range(collisions, 100, 399);
}

static void a_crowd_of_one_size_takes_no_more_places_than_are_alive(void **state)
{
    frl_allocator allocator = frl_system_allocator();
    frl_arena arena = {.allocator = &allocator};
    blocks all = {0};
    frl_memory_request request = draw(&all, 0);
    for (size_t i = 0; i < request.count; i++)
        all.bytes[i] = 256;
    assert_ok(frl_place_at_offsets(&arena, &request));
    size_t size = 0;
    for (size_t i = 0; i < request.count; i++)
        size = FRL_MAX(size, all.offsets[i] + all.bytes[i]);
    assert_int_equal(size, most_alive(&all, request.count));
    frl_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strategies_never_collide_and_the_validator_sees_all_that_do),
        cmocka_unit_test(a_crowd_of_one_size_takes_no_more_places_than_are_alive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
