/* file_oracle FOLDER FIRST_SEED SEEDS STEPS: makes random file calls in a new folder, and prints each
 * with its result. It prints only what all of Linux's file systems agree on, for any user. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ONE_OF(...) (((const int[]){__VA_ARGS__})[below(COUNT(((const int[]){__VA_ARGS__})))])

enum { PAGE = 4096, MOST = 200000, FIRST_FD = 100, FDS = 6, MAP_FD = 200, MAP_LEN = 8 * PAGE, LONG_AGO = 1000000 };

static uint64_t state;
static unsigned char bytes[MOST];
/* A shared mapping that lasts across calls, of the file that MAP_FD keeps open. */
static unsigned char *mapping;

/* No expression draws twice, as C leaves the order open. */
static unsigned below(unsigned limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static int rarely(int flag) { return below(8) ? 0 : flag; }

/* Sizes and offsets gather at zero and at the edges of sectors and pages. */
static long amount(void) {
    switch (below(8)) {
    case 0: return below(2);
    case 1: return below(MOST);
    case 2: return below(9) * PAGE;
    case 3: { long edge = (1 + below(16)) * 512; return edge - 1 + below(3); }
    case 4: return below(5 * PAGE);
    default: return below(300);
    }
}

static long offset(void) { return below(40) ? amount() : ONE_OF(-1, 3 << 20); }
static int slot(void) { return FIRST_FD + below(FDS); }
/* The owner may always do everything, as root may. */
static int mode(void) { return 0700 | below(0100); }

/* Links lead only downwards and ".." follows a name, so no path leaves the directory. */
static char *path(char *text, int plain) {
    char *end = text;
    for (int depth = ONE_OF(1, 1, 1, 1, 2, 2, 3); depth; depth--)
        end += sprintf(end, "%c%s", 'a' + below(depth > 1 ? 3 : 6), depth > 1 ? "/" : "");
    if (!plain && !below(12)) strcpy(end, (const char *[]){"/", "/.", "/../a", "//b"}[below(4)]);
    return text;
}

static void fill(unsigned char *to, long len) {
    unsigned value = below(256);
    for (long i = 0; i < len; i++) to[i] = value + i % 251;
}

static unsigned hash(const unsigned char *from, long len) {
    unsigned sum = 0;
    for (long i = 0; i < len; i++) sum = sum * 31 + from[i] + 1;
    return sum;
}

__attribute__((format(printf, 2, 3))) static long show(long result, const char *format, ...) {
    int error = errno;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    if (result < 0) printf(" = %s\n", strerrorname_np(error));
    else printf(" = %ld\n", result);
    return result;
}

static void show_status(const struct stat *status) {
    printf("  mode %o", status->st_mode);
    if (!S_ISDIR(status->st_mode)) printf(" links %ld size %ld", status->st_nlink, status->st_size);
    if (status->st_mtim.tv_sec > 2 * LONG_AGO) puts(" modified lately");
    else printf(" modified %ld.%09ld\n", status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
}

static int is_file(int fd) {
    struct stat status;
    return !fstat(fd, &status) && S_ISREG(status.st_mode);
}

/* For after a call that some file systems count as a modification and others do not. */
static void forget_time(int fd) { futimens(fd, NULL); }

static void opening(void) {
    char name[32];
    int fd = slot(), flags = ONE_OF(O_RDONLY, O_WRONLY, O_RDWR, O_RDWR, O_RDWR, O_RDWR);
    flags |= ONE_OF(O_CREAT, O_CREAT, O_CREAT, O_CREAT | O_EXCL, 0, 0);
    flags |= rarely(O_APPEND);
    flags |= rarely(O_NOFOLLOW);
    flags |= rarely(O_SYNC);
    if (flags & O_ACCMODE) flags |= rarely(O_TRUNC);
    if (!below(12)) flags = O_RDONLY | O_DIRECTORY;
    path(name, 0);
    int opened = open(name, flags, mode());
    if (show(opened < 0 ? -1 : dup2(opened, fd), "open %s %#o", name, flags) >= 0) close(opened);
}

static void descriptors(void) {
    int fd = slot(), other = slot(), append = ONE_OF(0, O_APPEND);
    switch (below(5)) {
    case 0: show(close(fd), "close %d", fd); break;
    case 1: show(dup2(fd, other), "dup2 %d %d", fd, other); break;
    case 2: show(fcntl(fd, F_SETFL, append), "F_SETFL %d %#o", fd, append); break;
    case 3: show(fsync(fd), "fsync %d", fd); break;
    case 4: show(fdatasync(fd), "fdatasync %d", fd); break;
    }
}

static void writing(void) {
    int fd = slot();
    long len = amount(), at = offset();
    struct iovec parts[] = {{bytes + len / 3, len - len / 3}, {bytes, len / 3}};
    fill(bytes, len);
    switch (below(3)) {
    case 0: show(write(fd, bytes, len), "write %d %ld", fd, len); break;
    case 1: show(pwrite(fd, bytes, len, at), "pwrite %d %ld at %ld", fd, len, at); break;
    case 2: show(writev(fd, parts, 2), "writev %d %ld", fd, len); break;
    }
}

static void reading(void) {
    int fd = slot(), whence = ONE_OF(SEEK_SET, SEEK_CUR, SEEK_END);
    long len = amount(), at = offset(), got = 0;
    switch (below(3)) {
    case 0: got = show(read(fd, bytes, len), "read %d %ld", fd, len); break;
    case 1: got = show(pread(fd, bytes, len, at), "pread %d %ld at %ld", fd, len, at); break;
    case 2:
        if (whence != SEEK_SET && below(2)) at = -at;
        if (is_file(fd)) show(lseek(fd, at, whence), "lseek %d %ld from %d", fd, at, whence);
    }
    if (got > 0) printf("  hash %x\n", hash(bytes, got));
}

static void sizing(void) {
    char name[32];
    int fd = slot(), how = ONE_OF(0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE);
    long at = offset(), len = amount();
    switch (below(3)) {
    case 0: show(ftruncate(fd, at), "ftruncate %d %ld", fd, at); break;
    case 1:
        path(name, 0);
        if (!show(truncate(name, at), "truncate %s %ld", name, at)) utimensat(AT_FDCWD, name, NULL, 0);
        break;
    case 2:
        show(fallocate(fd, how, at, len), "fallocate %d %d at %ld for %ld", fd, how, at, len);
        forget_time(fd);
    }
}

static void naming(void) {
    char from[32], to[32];
    int at = below(8) ? AT_FDCWD : slot(), flag = rarely(1);
    path(from, 0);
    path(to, 0);
    switch (below(10)) {
    case 0: case 1: show(mkdirat(at, from, mode()), "mkdirat %d %s", at, from); break;
    case 2: show(unlinkat(at, from, AT_REMOVEDIR), "rmdir %d %s", at, from); break;
    case 3: case 4: case 5: show(unlinkat(at, from, 0), "unlinkat %d %s", at, from); break;
    case 6: case 7:
        show(renameat2(at, from, AT_FDCWD, to, flag * RENAME_NOREPLACE), "rename %d %s %s %d", at, from, to, flag);
        break;
    case 8:
        show(linkat(at, from, AT_FDCWD, to, flag * AT_SYMLINK_FOLLOW), "linkat %d %s %s %d", at, from, to, flag);
        break;
    case 9: path(from, 1); show(symlinkat(from, at, to), "symlinkat %s %d %s", from, at, to); break;
    }
}

static void attributes(void) {
    char name[32], target[32];
    int fd = slot(), bits = mode(), flags = ONE_OF(0, AT_SYMLINK_NOFOLLOW);
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {LONG_AGO + below(1000), bits}};
    struct stat status;
    struct statfs space;
    long len;
    path(name, 0);
    switch (below(10)) {
    case 0: show(chmod(name, bits), "chmod %s %o", name, bits); break;
    case 1: show(fchmod(fd, bits), "fchmod %d %o", fd, bits); break;
    case 2: show(utimensat(AT_FDCWD, name, times, flags), "utimensat %s %x", name, flags); break;
    case 3: show(futimens(fd, times), "futimens %d", fd); break;
    case 4: case 5: if (!show(fstat(fd, &status), "fstat %d", fd)) show_status(&status); break;
    case 6: case 7:
        if (!show(fstatat(AT_FDCWD, name, &status, flags), "stat %s %x", name, flags)) show_status(&status);
        break;
    case 8:
        len = show(readlink(name, target, sizeof target), "readlink %s", name);
        if (len > 0) printf("  to %.*s\n", (int)len, target);
        break;
    case 9:
        if (!show(statfs(name, &space), "statfs %s", name))
            printf("  names %ld, sane %d\n", space.f_namelen, space.f_bfree <= space.f_blocks);
    }
}

/* Open file descriptions, and the process, are owners that stand in each other's way. */
static void locking(void) {
    int fd = slot(), how = ONE_OF(LOCK_SH, LOCK_EX, LOCK_UN);
    int command = ONE_OF(F_SETLK, F_OFD_SETLK, F_OFD_SETLK, F_GETLK, F_OFD_GETLK);
    int asks = command == F_GETLK || command == F_OFD_GETLK;
    struct flock lock = {.l_type = asks ? ONE_OF(F_RDLCK, F_WRLCK) : ONE_OF(F_RDLCK, F_WRLCK, F_UNLCK)};
    lock.l_start = below(20);
    lock.l_len = (long)below(12) - 2;
    if (!below(3)) {
        show(flock(fd, how | LOCK_NB), "flock %d %d", fd, how);
        return;
    }
    printf("fcntl %d %d type %d at %ld for %ld", fd, command, lock.l_type, lock.l_start, lock.l_len);
    if (!show(fcntl(fd, command, &lock), ":") && asks) printf("  free %d\n", lock.l_type == F_UNLCK);
}

/* How much of a mapping at the file's start may be touched. */
static long mapped_len(int fd) {
    struct stat status;
    fstat(fd, &status);
    return status.st_size < MAP_LEN ? status.st_size : MAP_LEN;
}

static void scribble(unsigned char *map, long len) {
    printf("  mapped hash %x\n", hash(map, len));
    if (!len) return;
    long at = below(len), count = 1 + below(len - at);
    fill(map + at, count);
    printf("  stored %ld at %ld\n", count, at);
}

static void unmap(void) {
    if (!mapping) return;
    show(munmap(mapping, MAP_LEN), "munmap");
    forget_time(MAP_FD);
    close(MAP_FD);
    mapping = NULL;
}

static void mapping_calls(void) {
    int fd = slot(), sharing = ONE_OF(MAP_SHARED, MAP_PRIVATE);
    if (mapping && below(3)) {
        scribble(mapping, mapped_len(MAP_FD));
        if (below(2)) show(msync(mapping, MAP_LEN, MS_SYNC), "msync");
        forget_time(MAP_FD);
        return;
    }
    unsigned char *map = mmap(NULL, MAP_LEN, PROT_READ | PROT_WRITE, sharing, fd, 0);
    if (show(map == MAP_FAILED ? -1 : 0, "mmap %d %d", fd, sharing) < 0) return;
    if (sharing == MAP_PRIVATE) {
        scribble(map, mapped_len(fd));
        munmap(map, MAP_LEN);
        return;
    }
    unmap();
    mapping = map;
    dup2(fd, MAP_FD);
}

static void list(const char *folder) {
    struct dirent **entries;
    int count = show(scandir(folder, &entries, NULL, alphasort), "list %s", folder);
    for (int i = 0; i < count; free(entries[i++])) {
        char name[4096];
        struct stat status;
        if (entries[i]->d_name[0] == '.') continue;
        snprintf(name, sizeof name, "%s/%s", folder, entries[i]->d_name);
        if (show(lstat(name, &status), "%s, type %d", name, entries[i]->d_type)) continue;
        show_status(&status);
        if (S_ISDIR(status.st_mode)) list(name);
        if (!S_ISREG(status.st_mode)) continue;
        int fd = open(name, O_RDONLY);
        unsigned sum = 0;
        for (long got; (got = read(fd, bytes, MOST)) > 0;) sum = sum * 31 + hash(bytes, got);
        printf("  hash %x\n", sum);
        close(fd);
    }
    if (count >= 0) free(entries);
}

int main(int argc, char **argv) {
    static void (*const calls[])(void) = {
        opening, opening, opening, descriptors, writing, writing, reading, reading, sizing,
        naming,  naming,  naming,  attributes,  attributes, locking, locking, mapping_calls,
    };
    if (argc != 5) return 2;
    if (mkdir(argv[1], 0755) || chdir(argv[1])) return 1;
    umask(022);
    for (int seed = atoi(argv[2]), end = seed + atoi(argv[3]); seed < end; seed++) {
        char folder[32];
        sprintf(folder, "seed-%d", seed);
        if (show(mkdir(folder, 0755), "%s", folder) || chdir(folder)) return 1;
        state = seed;
        for (int step = atoi(argv[4]); step; step--) calls[below(COUNT(calls))]();
        unmap();
        for (int fd = FIRST_FD; fd < FIRST_FD + FDS; fd++) close(fd);
        list(".");
        if (chdir("..")) return 1;
    }
    return 0;
}
