/* Files by UTF-8 path, on POSIX and Windows. */

typedef struct infer__mapping {
    const void *data; /* NULL for an empty file */
    size_t size;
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

static int infer__map_open_file(infer__mapping *mapping, HANDLE file, const char *path, infer_error *err) {
    LARGE_INTEGER size;
    if (!GetFileSizeEx(file, &size)) return infer__fail_from_system(err, "read", path);
    if ((uint64_t)size.QuadPart > SIZE_MAX / 2)
        return infer__fail_on_file(err, "map", path, "it needs a 64-bit program");
    if (!size.QuadPart) return 1;
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!section) return infer__fail_from_system(err, "map", path);
    mapping->data = MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0);
    if (!mapping->data) infer__fail_from_system(err, "map", path);
    CloseHandle(section);
    mapping->size = (size_t)size.QuadPart;
    return mapping->data != NULL;
}

static int infer__map_file(infer__mapping *mapping, const char *path, infer_error *err) {
    wchar_t wide[INFER__PATH_CAPACITY];
    INFER__ZERO(*mapping);
    if (!infer__widen_path(path, wide)) return infer__fail_from_system(err, "open", path);
    HANDLE file = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) return infer__fail_from_system(err, "open", path);
    const int mapped = infer__map_open_file(mapping, file, path, err);
    CloseHandle(file);
    return mapped;
}

static void infer__unmap_file(infer__mapping *mapping) {
    if (mapping->data) UnmapViewOfFile(mapping->data);
}

#else
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int infer__fail_from_system(infer_error *err, const char *verb, const char *path) {
    return infer__fail_on_file(err, verb, path, strerror(errno));
}

static int infer__map_open_file(infer__mapping *mapping, int file, const char *path, infer_error *err) {
    struct stat status;
    if (fstat(file, &status)) return infer__fail_from_system(err, "read", path);
    if (S_ISDIR(status.st_mode)) return infer__fail_on_file(err, "read", path, "it is a folder");
    if (!S_ISREG(status.st_mode)) return infer__fail_on_file(err, "map", path, "it is not a regular file");
    if ((uint64_t)status.st_size > SIZE_MAX / 2)
        return infer__fail_on_file(err, "map", path, "it needs a 64-bit program");
    if (!status.st_size) return 1;
    const void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) return infer__fail_from_system(err, "map", path);
    mapping->data = data;
    mapping->size = (size_t)status.st_size;
    return 1;
}

static int infer__map_file(infer__mapping *mapping, const char *path, infer_error *err) {
    INFER__ZERO(*mapping);
    const int file = open(path, O_RDONLY | O_NONBLOCK); /* a pipe must not make us wait */
    if (file < 0) return infer__fail_from_system(err, "open", path);
    const int mapped = infer__map_open_file(mapping, file, path, err);
    close(file);
    return mapped;
}

static void infer__unmap_file(infer__mapping *mapping) {
    if (mapping->data) munmap((void *)mapping->data, mapping->size);
}

#endif
#endif /* INFER_NO_STDIO */
