/* Files by UTF-8 path, on POSIX and Windows. */

/* A whole file, mapped or copied into memory. */
typedef struct infer__mapping {
    const void *data; /* NULL for an empty file */
    size_t size;
    int is_copy;
    infer__heap heap; /* a copy's */
} infer__mapping;

#ifndef INFER_NO_STDIO
#include <errno.h>

/* Long paths lose their beginning, so that the message keeps the file's name and the cause. */
static int infer__fail_on_file(infer_error *err, const char *verb, const char *path, const char *cause) {
    const size_t room = 150, length = strlen(path);
    const char *shown = length > room ? path + length - room : path;
    while ((*shown & 0xc0) == 0x80) shown++;
    return infer__fail(err, INFER_ERROR_IO, "cannot %s '%s%s': %s", verb, shown == path ? "" : "...", shown, cause);
}

#ifdef _WIN32
#include <windows.h>

enum { INFER__PATH_CAPACITY = 4096 };

static int infer__widen_path(const char *path, wchar_t wide[INFER__PATH_CAPACITY]) {
    return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, INFER__PATH_CAPACITY) != 0;
}

static int infer__fail_from_system(infer_error *err, const char *verb, const char *path) {
    const DWORD code = GetLastError();
    char cause[96];
    const DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    if (!FormatMessageA(flags, NULL, code, MAKELANGID(LANG_ENGLISH, SUBLANG_ENGLISH_US), cause, sizeof cause, NULL)) {
        snprintf(cause, sizeof cause, "Windows error %lu", (unsigned long)code);
    }
    return infer__fail_on_file(err, verb, path, cause);
}

typedef HANDLE infer__file;

static int infer__file_open(infer__file *file, const char *path, infer_error *err) {
    wchar_t wide[INFER__PATH_CAPACITY];
    *file = INVALID_HANDLE_VALUE;
    if (infer__widen_path(path, wide))
        *file = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    return *file != INVALID_HANDLE_VALUE || infer__fail_from_system(err, "open", path);
}

static int infer__file_size(infer__file file, const char *path, uint64_t *size, infer_error *err) {
    LARGE_INTEGER found;
    if (!GetFileSizeEx(file, &found)) return infer__fail_from_system(err, "read", path);
    *size = (uint64_t)found.QuadPart;
    return 1;
}

static const void *infer__file_map(infer__file file, size_t size, const char *path, infer_error *err) {
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    const void *data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, size) : NULL;
    if (!data) infer__fail_from_system(err, "map", path);
    if (section) CloseHandle(section);
    return data;
}

static size_t infer__file_read(void *user, void *file, void *data, size_t size) {
    DWORD count;
    (void)user;
    return ReadFile(*(infer__file *)file, data, (DWORD)size, &count, NULL) ? count : 0;
}

static int infer__file_close(infer__file file) {
    return CloseHandle(file);
}

#define INFER__FILE_UNMAP(data, size) UnmapViewOfFile(data)

#else
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int infer__fail_from_system(infer_error *err, const char *verb, const char *path) {
    return infer__fail_on_file(err, verb, path, strerror(errno));
}

typedef int infer__file;

static int infer__file_open(infer__file *file, const char *path, infer_error *err) {
    *file = open(path, O_RDONLY | O_NONBLOCK); /* a pipe must not make us wait */
    return *file >= 0 || infer__fail_from_system(err, "open", path);
}

static int infer__file_size(infer__file file, const char *path, uint64_t *size, infer_error *err) {
    struct stat status;
    if (fstat(file, &status)) return infer__fail_from_system(err, "read", path);
    if (S_ISDIR(status.st_mode)) return infer__fail_on_file(err, "read", path, "it is a folder");
    if (!S_ISREG(status.st_mode)) return infer__fail_on_file(err, "read", path, "it is not a regular file");
    *size = (uint64_t)status.st_size;
    return 1;
}

#if defined(__linux__) && !defined(MADV_NORMAL) /* hidden under -std=c99 */
extern int madvise(void *start, size_t size, int advice);
#endif

static const void *infer__file_map(infer__file file, size_t size, const char *path, infer_error *err) {
    void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
#ifdef __linux__
    enum { HUGE_PAGES = 14 }; /* for what is not yet cached: a core streams them faster */
    if (data != MAP_FAILED) madvise(data, size, HUGE_PAGES);
#endif
    if (data != MAP_FAILED) return data;
    infer__fail_from_system(err, "map", path);
    return NULL;
}

static size_t infer__file_read(void *user, void *file, void *data, size_t size) {
    (void)user;
    for (;;) {
        const ssize_t count = read(*(infer__file *)file, data, size);
        if (count >= 0 || errno != EINTR) return (size_t)INFER__MAX(count, 0);
    }
}

static int infer__file_close(infer__file file) {
    return !close(file);
}

#define INFER__FILE_UNMAP(data, size) munmap((void *)(data), size)

#endif

static void infer__unmap_file(infer__mapping *mapping) {
    if (mapping->is_copy) {
        infer__release(&mapping->heap, (void *)mapping->data);
    } else if (mapping->data) {
        INFER__FILE_UNMAP(mapping->data, mapping->size);
    }
    INFER__ZERO(*mapping);
}

static int infer__file_fits(infer__mapping *mapping, uint64_t size, const char *path, infer_error *err) {
    mapping->size = (size_t)size;
    return size <= SIZE_MAX / 2 || infer__fail_on_file(err, "read", path, "it is too large for this program");
}

static int infer__copy_file(infer__mapping *mapping, size_t (*read_some)(void *, void *, void *, size_t), void *file,
                            const char *path, infer_error *err) {
    const size_t most = 16 << 20;
    char *data = (char *)infer__allocate_raw(&mapping->heap, mapping->size, 1, "a copy of the file", err);
    mapping->data = data;
    mapping->is_copy = 1;
    for (size_t at = 0, count; data && at < mapping->size; at += count) {
        const size_t wanted = INFER__MIN(mapping->size - at, most);
        count = read_some(mapping->heap.host.files.user, file, data + at, wanted);
        if (count && count <= wanted) continue;
        infer__unmap_file(mapping);
        return infer__fail_on_file(err, "read", path, "reading failed before its end");
    }
    return data != NULL;
}

static int infer__copy_host_file(infer__mapping *mapping, const char *path, infer_error *err) {
    const infer_files files = mapping->heap.host.files;
    if (!files.open || !files.read || !files.close)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "infer_files needs all of its three callbacks, or none");
    uint64_t size = 0;
    void *file = (files.open)(files.user, path, &size);
    if (!file) return infer__fail_on_file(err, "open", path, "the program's callback did not find it");
    const int ok = infer__file_fits(mapping, size, path, err) && infer__copy_file(mapping, files.read, file, path, err);
    (files.close)(files.user, file);
    return ok;
}

/* Maps or copies it, as `host` says, which may be NULL. */
static int infer__whole_file(infer__mapping *mapping, const char *path, const infer_host *host, infer_error *err) {
    INFER__ZERO(*mapping);
    infer__heap_init(&mapping->heap, host, "file");
    const infer_files files = mapping->heap.host.files;
    if (files.open || files.read || files.close) return infer__copy_host_file(mapping, path, err);
    infer__file file;
    uint64_t size = 0;
    if (!infer__file_open(&file, path, err)) return 0;
    int ok = infer__file_size(file, path, &size, err) && infer__file_fits(mapping, size, path, err);
    if (ok && files.unmapped) {
        ok = infer__copy_file(mapping, infer__file_read, &file, path, err);
    } else if (ok && size) {
        mapping->data = infer__file_map(file, mapping->size, path, err);
        ok = mapping->data != NULL;
    }
    infer__file_close(file);
    return ok;
}

#endif /* INFER_NO_STDIO */
