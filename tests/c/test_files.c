/* Writing files whole or not at all, and finding them again in a cache. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cache_file.h"
#include "support.h"

static char folder[64];
static char cache[80];
static char path[128];
static uint8_t data[1000];

static int make_folder(void **state)
{
    strcpy(folder, "/tmp/ferrule-XXXXXX");
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = i >= 300 && i < 700 ? 0 : (uint8_t)(i * 37 + 1);
    if (!mkdtemp(folder))
        return -1;
    snprintf(cache, sizeof cache, "%s/new", folder);
    snprintf(path, sizeof path, "%s/0000000000000007.test", cache);
    return 0;
}

/* Fails if a draft was left behind. */
static int remove_folder(void **state)
{
    return unlink(path) || rmdir(cache) || rmdir(folder);
}

static frl_error *store(size_t size)
{
    frl_allocator allocator = frl_system_allocator();
    const frl_piece pieces[] = {{data, 5}, {data + 5, 295}, {NULL, 400}, {data + 700, size - 700}};
    return frl_cache_write((frl_cache_name){cache, "test", 7}, &allocator, 4, pieces);
}

/* How many bytes of `data` the cache has under that key. */
static size_t found(uint64_t key)
{
    frl_allocator allocator = frl_system_allocator();
    frl_cache_file file;
    if (!frl_cache_open((frl_cache_name){cache, "test", key}, &allocator, &file))
        return 0;
    size_t size = file.size;
    assert_int_equal((uintptr_t)file.bytes % 64, 0);
    assert_memory_equal(file.bytes, data, size);
    frl_cache_close(&file, &allocator);
    return size;
}

static void flip(long place)
{
    FILE *file = fopen(path, "r+b");
    assert_non_null(file);
    assert_int_equal(fseek(file, place, SEEK_SET), 0);
    int byte = fgetc(file);
    assert_int_equal(fseek(file, place, SEEK_SET), 0);
    assert_int_not_equal(fputc(byte ^ 1 << place % 8, file), EOF);
    assert_int_equal(fclose(file), 0);
}

static void any_damage_hides_a_cached_file(void **state)
{
    assert_int_equal(found(7), 0);
    assert_ok(store(sizeof data));
    assert_int_equal(found(7), sizeof data);
    assert_int_equal(found(8), 0);
    for (long place = 0; place < 64 + (long)sizeof data; place++) {
        flip(place);
        assert_int_equal(found(7), 0);
        flip(place);
    }
    assert_int_equal(found(7), sizeof data);
    for (off_t size = 63 + sizeof data; size >= 0; size -= 59) {
        assert_int_equal(truncate(path, size), 0);
        assert_int_equal(found(7), 0);
    }
}

static void a_write_that_runs_out_of_room_leaves_the_earlier_file(void **state)
{
    assert_ok(store(800));
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_ptr_not_equal(signal(SIGXFSZ, SIG_IGN), SIG_ERR);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){900, usual.rlim_max}), 0);
    frl_error *error = store(sizeof data);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_error(error, FRL_ERROR_IO, "0000000000000007.test: cannot write");
    assert_int_equal(found(7), 800);
}

/* The limit on a file's size ends the child in the middle of its write. */
static void a_kill_leaves_the_earlier_file_and_no_draft(void **state)
{
    assert_ok(store(800));
    int unnamed = open(cache, O_WRONLY | O_TMPFILE, 0600);
    if (unnamed < 0)
        skip();
    close(unnamed);
    pid_t child = fork();
    if (child == 0) {
        (void)signal(SIGXFSZ, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){900, 900});
        _exit(store(sizeof data) != NULL);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(found(7), 800);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(any_damage_hides_a_cached_file, make_folder, remove_folder),
        cmocka_unit_test_setup_teardown(a_write_that_runs_out_of_room_leaves_the_earlier_file,
                                        make_folder, remove_folder),
        cmocka_unit_test_setup_teardown(a_kill_leaves_the_earlier_file_and_no_draft, make_folder,
                                        remove_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
