/* infer pull: a model from Hugging Face or a URL, into the user's cache.
 *
 * Files arrive in a folder of their own under .partial, and move to the model's folder once they are whole and read as
 * GGUF. A note there, written last, says which file a name stands for. */
#define _POSIX_C_SOURCE 200809L
#include "pull.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

int command_convert(int argc, char **argv);
int command_quantize(int argc, char **argv);

typedef struct pull {
    const char *url;            /* NULL for a repository */
    pull_text repository, type; /* the type is in capitals, or "" */
    pull_text folder, staging;
    const infer_json *files; /* the repository's */
    const char *revision;
} pull;

/* ---- The cache ---- */

pull_text pull_cache_folder(void) {
    const char *own = getenv("INFER_CACHE"), *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (own && *own) return pull_format("%s%s", *own == '-' ? "./" : "", own);
    if (caches && *caches == '/') return pull_format("%s/infer", caches);
    return home && *home ? pull_format("%s/.cache/infer", home) : pull_format("%s", "");
}

int pull_make_folder(const char *path) {
    pull_text part = pull_format("%s/", path);
    for (char *slash = strchr(part.at + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(part.at, 0777) && errno != EEXIST) return 0;
        *slash = '/';
    }
    return 1;
}

static void make_folder(const char *path) {
    if (!pull_make_folder(path)) cli_fail("cannot make '%s': %s", path, strerror(errno));
}

static void remove_folder(const char *path) {
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const pull_text inner = pull_format("%s/%s", path, entry->d_name);
        if (unlink(inner.at) && isdigit((unsigned char)entry->d_name[0])) remove_folder(inner.at); /* a module's */
    }
    if (folder) closedir(folder);
    rmdir(path);
}

/* Waits for any other program that is fetching into this folder. Closing the result lets the next one in. */
static int lock_folder(const pull *job) {
    const pull_text path = pull_format("%s/.lock", job->folder.at);
    const int descriptor = open(path.at, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    struct flock whole = {.l_type = F_WRLCK};
    if (descriptor >= 0 && !fcntl(descriptor, F_SETLK, &whole)) return descriptor;
    if (descriptor >= 0) cli_complain("waiting for another download into %s", job->folder.at);
    if (descriptor < 0 || fcntl(descriptor, F_SETLKW, &whole))
        cli_fail("cannot lock '%s': %s", path.at, strerror(errno));
    return descriptor;
}

static pull_text note_path(const pull *job) {
    return pull_format("%s/.type-%s", job->folder.at, job->type.at);
}

/* The model's path, or "" if the cache lacks it. */
static pull_text find_cached(const pull *job) {
    char name[256] = "";
    FILE *note = fopen(note_path(job).at, "rb");
    if (note && !fgets(name, sizeof name, note)) name[0] = '\0';
    if (note) fclose(note);
    const int length = (int)strcspn(name, "\n");
    const pull_text path = pull_format("%s/%.*s", job->folder.at, length, name);
    return name[length] && !access(path.at, F_OK) ? path : pull_format("%s", "");
}

static void write_note(const pull *job, const char *name) {
    FILE *note = fopen(note_path(job).at, "wb");
    if (!note || fprintf(note, "%s\n", name) < 0 || fclose(note))
        cli_fail("cannot write in '%s': %s", job->folder.at, strerror(errno));
}

static void publish(const pull *job, const char *name) {
    const pull_text from = pull_format("%s/%s", job->staging.at, name), to = pull_format("%s/%s", job->folder.at, name);
    const int descriptor = open(from.at, O_RDONLY);
    if (descriptor < 0 || fsync(descriptor) || close(descriptor) || rename(from.at, to.at))
        cli_fail("cannot write '%s': %s", to.at, strerror(errno));
}

/* ---- Names ---- */

static int is_plain_name(const char *text, size_t length) {
    return length && length <= 128 && text[0] != '.' && strspn(text, NAME_CHARACTERS) >= length;
}

static int ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && !strcasecmp(text + strlen(text) - strlen(ending), ending);
}

/* The name under which the file at the end of a path is kept. No name from a server leads out of the cache. */
static pull_text local_name(const char *path) {
    const char *slash = strrchr(path, '/');
    pull_text name = pull_format("%.200s", slash ? slash + 1 : path);
    for (char *at = name.at; *at; at++) {
        if (!strchr(NAME_CHARACTERS, *at) || (at == name.at && *at == '.')) *at = '_';
    }
    return name.at[0] ? name : pull_format("model.gguf");
}

/* How many files a name like x-00001-of-00003.gguf says that there are, or 0. */
static int count_parts(const char *name) {
    const size_t length = strlen(name), ending = strlen("-00001-of-00003.gguf");
    int part, count, matched = 0;
    if (length >= ending) sscanf(name + length - ending, "-%5d-of-%5d.gguf%n", &part, &count, &matched); /* NOLINT */
    return matched == (int)ending && count > 0 ? count : 0;
}

static pull_text name_part(const char *name, int part) {
    const int count = count_parts(name), stem = (int)(strlen(name) - strlen("-00001-of-00003.gguf"));
    return count ? pull_format("%.*s-%05d-of-%05d.gguf", stem, name, part, count) : pull_format("%s", name);
}

static void read_name(pull *job, const char *name) {
    const pull_text cache = pull_cache_folder();
    pull_text place;
    if (!cache.at[0]) cli_fail("there is no home folder for the cache; set INFER_CACHE");
    if (!strncmp(name, "https://", 8) || !strncmp(name, "http://", 7)) {
        uint64_t hash = 0xcbf29ce484222325u; /* FNV-1a */
        for (const char *at = name; *at; at++) hash = (hash ^ (unsigned char)*at) * 0x100000001b3u;
        job->url = name;
        place = pull_format(".urls/%016llx", (unsigned long long)hash);
    } else {
        const size_t owner = strcspn(name, "/:"), both = strcspn(name, ":");
        const char *type = name + both + (name[both] == ':');
        if (name[owner] != '/' || !is_plain_name(name, owner) || !is_plain_name(name + owner + 1, both - owner - 1) ||
            (name[both] && !is_plain_name(type, strlen(type)))) {
            cli_fail("'%s' names no model; write OWNER/REPO, OWNER/REPO:Q4_K_M or a URL", name);
        }
        place = job->repository = pull_format("%.*s", (int)both, name);
        job->type = pull_format("%s", type);
        for (char *at = job->type.at; *at; at++) *at = (char)toupper((unsigned char)*at);
    }
    job->folder = pull_format("%s/%s", cache.at, place.at);
    job->staging = pull_format("%s/.partial/%s", cache.at, place.at);
}

/* ---- Downloading ---- */

static const char *file_name(const infer_json *file) {
    const infer_json *name = infer_json_get(file, "rfilename");
    return name && name->type == INFER_JSON_STRING ? name->string.data : "";
}

/* Like 1_Pooling/config.json, of a sentence model. */
static int is_module(const char *name) {
    const size_t folder = strcspn(name, "/");
    return isdigit((unsigned char)name[0]) && is_plain_name(name, folder) && !strcmp(name + folder, "/config.json");
}

static void download_from_hub(const pull *job, const char *name) {
    int64_t size = 0;
    for (size_t i = 0; i < job->files->count; i++) {
        const infer_json *listed = infer_json_get(&job->files->items[i], "size");
        if (listed && !strcmp(file_name(&job->files->items[i]), name)) size = listed->integer;
    }
    pull_text url = pull_format("%s/%s/resolve/%s/", pull_endpoint().at, job->repository.at, job->revision);
    for (const char *at = name; *at; at++) {
        url = strchr(NAME_CHARACTERS "/", *at) ? pull_format("%s%c", url.at, *at)
                                               : pull_format("%s%%%02X", url.at, (unsigned char)*at);
    }
    cli_complain("downloading %s/%s", job->repository.at, name);
    const pull_text folder =
        pull_format("%s/%.*s", job->staging.at, is_module(name) ? (int)strcspn(name, "/") : 0, name);
    make_folder(folder.at);
    pull_download(url.at, pull_format("%s/%s", folder.at, local_name(name).at).at, size);
}

/* `source` is a file of the repository, or the URL up to its query. Returns the name of the first part. */
static pull_text download_gguf(const pull *job, const char *source) {
    const int count = count_parts(source) ? count_parts(source) : 1;
    for (int part = 1; part <= count; part++) {
        const pull_text name = name_part(source, part), local = local_name(name.at);
        if (job->url) {
            cli_complain("downloading %s", local.at);
            pull_download(pull_format("%s%s", name.at, job->url + strlen(source)).at,
                          pull_format("%s/%s", job->staging.at, local.at).at, 0);
        } else {
            download_from_hub(job, name.at);
        }
    }
    const pull_text first = local_name(name_part(source, 1).at);
    infer_error err;
    infer_gguf_free(infer_gguf_open(pull_format("%s/%s", job->staging.at, first.at).at, NULL, &err)); /* every part */
    if (err.code == INFER_ERROR_CORRUPT) remove_folder(job->staging.at);
    if (err.code) cli_fail("the download of %s is no model that can be read: %s", first.at, err.message);
    for (int part = count; part >= 1; part--) publish(job, local_name(name_part(source, part).at).at);
    return first;
}

/* Whether the file is a model, or the first part of one, and not an image encoder or an importance matrix. */
static int is_gguf_model(const char *name) {
    const pull_text local = local_name(name);
    return ends_with(name, ".gguf") && !strstr(local.at, "mmproj") && !strstr(local.at, "imatrix") &&
           !strcmp(name_part(name, 1).at, name);
}

/* Whether the type is a whole word of the name, so that Q4_K is not Q4_K_M, nor F16 BF16. */
static int has_type(const char *name, const char *type) {
    const size_t length = strlen(type);
    for (const char *at = name; *at; at++) {
        const int begins_word = at == name || !isalnum((unsigned char)at[-1]);
        if (begins_word && !strncasecmp(at, type, length) && strchr("-./", at[length])) return 1;
    }
    return !length;
}

/* Of the GGUF files of this type, the one with the shortest name; or NULL. */
static const char *find_gguf(const pull *job, const char *type) {
    const char *found = NULL;
    for (size_t i = 0; i < job->files->count; i++) {
        const char *name = file_name(&job->files->items[i]);
        if (is_gguf_model(name) && has_type(name, type) && (!found || strlen(name) < strlen(found))) found = name;
    }
    return found;
}

static int is_weights(const char *name) {
    return !strncmp(name, "model", 5) && ends_with(name, ".safetensors") && !strchr(name, '/');
}

static int is_needed_to_convert(const char *name) {
    return is_weights(name) || is_module(name) ||
           (!strchr(name, '/') && (ends_with(name, ".json") || ends_with(name, ".jinja")));
}

static pull_text convert_safetensors(const pull *job) {
    for (size_t i = 0; i < job->files->count; i++) {
        const char *name = file_name(&job->files->items[i]);
        if (is_needed_to_convert(name)) download_from_hub(job, name);
    }
    pull_text type = pull_format("%s", job->type.at[0] ? job->type.at : "Q8_0"), folder = job->staging;
    const pull_text name = pull_format("%s-%s.gguf", local_name(job->repository.at).at, type.at);
    pull_text path = pull_format("%s/%s", folder.at, name.at), unrounded = pull_format("%s/.f16.gguf", folder.at);
    cli_complain("converting to %s", type.at);
    char *direct = !strcmp(type.at, "Q8_0") ? "q8_0" : !strcmp(type.at, "F32") ? "f32" : NULL;
    if (!strcmp(type.at, "F16")) direct = "f16";
    char *converting[] = {"convert", folder.at, direct ? path.at : unrounded.at, "--outtype", direct ? direct : "f16"};
    char *quantizing[] = {"quantize", unrounded.at, path.at, type.at};
    if (command_convert(CLI_COUNT(converting), converting) ||
        (!direct && command_quantize(CLI_COUNT(quantizing), quantizing))) {
        cli_fail("cannot convert %s", job->repository.at);
    }
    publish(job, name.at);
    return name;
}

static pull_text download_repository(pull *job) {
    const pull_text url = pull_format("%s/api/models/%s?blobs=true", pull_endpoint().at, job->repository.at);
    const pull_text path = pull_format("%s/.listing", job->staging.at);
    pull_fetch(url.at, path.at);
    size_t size;
    char *text = cli_read_file(path.at, &size);
    const infer_json *listing = infer_json_parse(text, size, NULL, NULL), *commit = infer_json_get(listing, "sha");
    free(text);
    job->files = infer_json_get(listing, "siblings");
    if (!job->files || job->files->type != INFER_JSON_ARRAY) cli_fail("%s gave no list of files", url.at);
    /* One commit's, so that the files belong together. */
    job->revision = commit && is_plain_name(commit->string.data, commit->string.length) ? commit->string.data : "main";

    const char *gguf = find_gguf(job, job->type.at[0] ? job->type.at : "Q4_K_M"), *any = find_gguf(job, "");
    if (!gguf && !job->type.at[0]) gguf = find_gguf(job, "Q8_0") ? find_gguf(job, "Q8_0") : any;
    int has_weights = 0;
    for (size_t i = 0; i < job->files->count; i++) has_weights |= is_weights(file_name(&job->files->items[i]));
    if (!gguf && !has_weights) {
        if (any)
            cli_fail("%s has no GGUF file of type %s; one that it has is %s", job->repository.at, job->type.at, any);
        cli_fail("%s has neither GGUF files nor safetensors", job->repository.at);
    }
    const pull_text name = gguf ? download_gguf(job, gguf) : convert_safetensors(job);
    infer_json_free(listing);
    return name;
}

const char *cli_pull(const char *name) {
    static pull job;
    static pull_text path;
    memset(&job, 0, sizeof job);
    read_name(&job, name);
    path = find_cached(&job);
    if (path.at[0]) return path.at;

    make_folder(job.folder.at);
    const int lock = lock_folder(&job);
    if (!find_cached(&job).at[0]) {
        make_folder(job.staging.at);
        const pull_text file = job.url ? download_gguf(&job, pull_format("%.*s", (int)strcspn(name, "?#"), name).at)
                                       : download_repository(&job);
        write_note(&job, file.at);
        remove_folder(job.staging.at);
    }
    close(lock);
    path = find_cached(&job);
    return path.at;
}

int command_pull(int argc, char **argv) {
    const char *name = NULL;
    const cli_option options[] = {
        {"MODEL", NULL, CLI_TEXT, &name, "OWNER/REPO or OWNER/REPO:Q4_K_M on Hugging Face, or a GGUF file's URL"}, {0}};
    cli_parse(argc, argv, options);
    puts(cli_pull(name));
    return 0;
}
