#include "output/stale.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "file.h"
#include "output/protect.h"

#define MARK_KEY "user.ferrule.result"

typedef struct mark {
    char text[NAME_MAX + 80];
} mark;

/* Empty unless the file is a regular one, and no link. */
static mark mark_of(const char *file, const char *path)
{
    mark result = {""};
    struct stat status;
    const char *slash = strrchr(path, '/');
    if (lstat(file, &status) == 0 && S_ISREG(status.st_mode))
        snprintf(result.text, sizeof result.text, "%s %jd %jd.%ld", slash ? slash + 1 : path,
                 (intmax_t)status.st_size, (intmax_t)status.st_mtim.tv_sec,
                 (long)status.st_mtim.tv_nsec);
    return result;
}

/* Where the file system keeps no such attributes, nothing is ever removed. */
void mark_result(const char *file, const char *path)
{
    mark wanted = mark_of(file, path);
    lsetxattr(file, MARK_KEY, wanted.text, strlen(wanted.text), 0);
}

bool is_our_result(const char *path)
{
    mark stored = {""};
    return lgetxattr(path, MARK_KEY, stored.text, sizeof stored.text - 1) > 0 &&
           strcmp(stored.text, mark_of(path, path).text) == 0 && !is_protected(path);
}

static bool is_named_as_output(const char *name)
{
    if (strncmp(name, "output_", strlen("output_")) != 0)
        return false;
    const char *number = name + strlen("output_");
    size_t digits = *number == '0' ? 1 : strspn(number, "0123456789");
    return digits > 0 && strcmp(number + digits, ".npy") == 0;
}

static bool is_listed(text_list paths, const char *path)
{
    for (size_t i = 0; i < paths.count; i++) {
        if (strcmp(paths.items[i], path) == 0)
            return true;
    }
    return false;
}

frl_error *find_stale_results(const char *folder, text_list fresh, text_list *stale)
{
    DIR *listing = opendir(folder);
    frl_error *error = NULL;
    for (const struct dirent *entry; listing && !error && (entry = readdir(listing));) {
        char *path = format_text("%s/%s", folder, entry->d_name);
        bool is_left_over = !is_listed(fresh, path);
        if (is_left_over && has_extension(path, " .npy ") && is_our_result(path)) {
            text_list_add(stale, path);
            continue;
        }
        if (is_left_over && is_named_as_output(entry->d_name))
            error = bad_input("%s: this file would pass for an output of this run, and may be "
                              "yours; move it, or write to another folder",
                              path);
        free(path);
    }
    if (listing)
        closedir(listing);
    return error;
}
