/* A file that is written under a temporary name, and takes its real one only when it is whole and on the disk. */

#ifndef INFER_NO_STDIO

/* Each system call here returns 0 on failure, and leaves the cause for infer__fail_from_system. */
#ifdef _WIN32
static int infer__file_create(infer__file *file, const char *path, int *name_is_taken) {
    wchar_t wide[INFER__PATH_CAPACITY];
    if (!infer__widen_path(path, wide)) return 0;
    *file = CreateFileW(wide, GENERIC_WRITE, 0, NULL, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
    *name_is_taken = GetLastError() == ERROR_FILE_EXISTS;
    return *file != INVALID_HANDLE_VALUE;
}

static int infer__file_write(infer__file file, const void *data, size_t size, size_t *written) {
    DWORD count = 0;
    const BOOL wrote = WriteFile(file, data, (DWORD)size, &count, NULL);
    *written = count;
    return wrote;
}

static int infer__file_sync(infer__file file) {
    return FlushFileBuffers(file);
}

static int infer__file_rename(const char *from, const char *to) {
    wchar_t wide_from[INFER__PATH_CAPACITY], wide_to[INFER__PATH_CAPACITY];
    return infer__widen_path(from, wide_from) && infer__widen_path(to, wide_to) &&
           MoveFileExW(wide_from, wide_to, MOVEFILE_REPLACE_EXISTING);
}

static int infer__file_remove(const char *path) {
    wchar_t wide[INFER__PATH_CAPACITY];
    return infer__widen_path(path, wide) && DeleteFileW(wide);
}

static int infer__file_is_special(const char *path) {
    wchar_t wide[INFER__PATH_CAPACITY];
    const DWORD attributes = infer__widen_path(path, wide) ? GetFileAttributesW(wide) : INVALID_FILE_ATTRIBUTES;
    return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY);
}

#else
static int infer__file_create(infer__file *file, const char *path, int *name_is_taken) {
    *file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0666);
    *name_is_taken = *file < 0 && errno == EEXIST;
    if (*file >= 0) fcntl(*file, F_SETFD, FD_CLOEXEC);
    return *file >= 0;
}

static int infer__file_write(infer__file file, const void *data, size_t size, size_t *written) {
    const ssize_t count = write(file, data, size);
    *written = count < 0 ? 0 : (size_t)count;
    return count >= 0 || errno == EINTR;
}

static int infer__file_sync(infer__file file) {
    return !fsync(file) || errno == EINVAL; /* some file systems have nothing to flush */
}

static int infer__file_rename(const char *from, const char *to) {
    return !rename(from, to);
}

static int infer__file_remove(const char *path) {
    return !unlink(path);
}

static int infer__file_is_special(const char *path) {
    struct stat status;
    return !stat(path, &status) && !S_ISREG(status.st_mode);
}
#endif

typedef struct infer__new_file {
    char *path, *temporary_path; /* one allocation */
    infer__file file;
    int is_open, temporary_exists;
    size_t buffered;
    char buffer[1 << 18];
} infer__new_file;

/* `output` starts zeroed, and needs infer__new_file_free whatever happens. */
static int infer__new_file_open(infer__new_file *output, infer__heap *heap, const char *path, infer_error *err) {
    if (infer__file_is_special(path)) return infer__fail_on_file(err, "write", path, "it is not a regular file");
    const size_t room = strlen(path) + sizeof ".999.part";
    output->path = INFER__NEW(heap, char, 2 * room, "a path", err);
    if (!output->path) return 0;
    memcpy(output->path, path, strlen(path) + 1);
    output->temporary_path = output->path + room;
    for (unsigned attempt = 1; attempt <= 999; attempt++) {
        int name_is_taken = 0;
        snprintf(output->temporary_path, room, "%s.%u.part", path, attempt);
        if (infer__file_create(&output->file, output->temporary_path, &name_is_taken)) {
            output->is_open = output->temporary_exists = 1;
            return 1;
        }
        if (!name_is_taken) break;
    }
    return infer__fail_from_system(err, "create", path);
}

static int infer__new_file_flush(infer__new_file *output, infer_error *err) {
    for (size_t done = 0, written = 0; done < output->buffered; done += written) {
        if (!infer__file_write(output->file, output->buffer + done, output->buffered - done, &written)) {
            return infer__fail_from_system(err, "write", output->path);
        }
    }
    output->buffered = 0;
    return 1;
}

/* Writes zeros if `data` is NULL. */
static int infer__new_file_write(infer__new_file *output, const void *data, size_t size, infer_error *err) {
    for (size_t done = 0; done < size;) {
        if (output->buffered == sizeof output->buffer && !infer__new_file_flush(output, err)) return 0;
        const size_t piece = INFER__MIN(size - done, sizeof output->buffer - output->buffered);
        if (data) {
            memcpy(output->buffer + output->buffered, (const char *)data + done, piece);
        } else {
            memset(output->buffer + output->buffered, 0, piece);
        }
        output->buffered += piece;
        done += piece;
    }
    return 1;
}

static int infer__new_file_commit(infer__new_file *output, infer_error *err) {
    if (!infer__new_file_flush(output, err)) return 0;
    if (!infer__file_sync(output->file)) return infer__fail_from_system(err, "write", output->path);
    output->is_open = 0;
    if (!infer__file_close(output->file) || !infer__file_rename(output->temporary_path, output->path)) {
        return infer__fail_from_system(err, "write", output->path);
    }
    output->temporary_exists = 0;
    return 1;
}

static void infer__new_file_free(infer__new_file *output, infer__heap *heap) {
    if (output->is_open) infer__file_close(output->file);
    if (output->temporary_exists) infer__file_remove(output->temporary_path);
    infer__release(heap, output->path);
}

#endif /* INFER_NO_STDIO */
