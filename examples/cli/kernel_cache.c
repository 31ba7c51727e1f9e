/* Keeps the GPU's compiled kernels in the user's cache between runs. That only saves time, so a failure is silent. */
#define _POSIX_C_SOURCE 200809L
#include "pull.h"
#include "setup.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Kernels depend on a model's shape and types, for which its size stands well enough. Returns "" if there is no place.
 */
static pull_text cache_path(const char *model_path) {
    const pull_text folder = pull_cache_folder();
    struct stat model;
    if (!folder.at[0] || stat(model_path, &model)) return pull_format("%s", "");
    return pull_format("%s/.kernels/%lld", folder.at, (long long)model.st_size);
}

static size_t file_size(const char *path) {
    struct stat status;
    return stat(path, &status) ? 0 : (size_t)status.st_size;
}

void *cli_stored_kernels(const char *model_path, size_t *size) {
    const pull_text path = cache_path(model_path);
    FILE *file = fopen(path.at, "rb");
    *size = file ? file_size(path.at) : 0;
    void *data = cli_allocate(*size, 1);
    if (!file) return data;
    *size = fread(data, 1, *size, file);
    fclose(file);
    return data;
}

void cli_store_kernels(const char *model_path, const infer_model *model) {
    const size_t size = infer_model_pipeline_cache(model, NULL, 0, NULL);
    if (!size) return;
    const pull_text path = cache_path(model_path);
    if (!path.at[0] || size == file_size(path.at)) return;
    /* Other programs may be reading the old file, so the new one takes its place whole. */
    pull_text fresh = pull_format("%s.XXXXXX", path.at);
    const int file = pull_make_folder(pull_format("%s/.kernels", pull_cache_folder().at).at) ? mkstemp(fresh.at) : -1;
    if (file < 0) return;
    void *data = cli_allocate(size, 1);
    const int is_whole =
        infer_model_pipeline_cache(model, data, size, NULL) == size && write(file, data, size) == (ssize_t)size;
    if (close(file) || !is_whole || rename(fresh.at, path.at)) unlink(fresh.at);
    free(data);
}
