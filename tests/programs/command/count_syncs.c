// Preloaded into QEMU on the host: appends a byte to $SYNC_LOG for each sync of a VSA's image.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int file) {
    if (syscall(SYS_fdatasync, file) < 0)
        return -1;
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".img") && !strstr(path, "/table.img")) {
        int log = open(getenv("SYNC_LOG"), O_WRONLY | O_APPEND);
        if (write(log, ".", 1) != 1)
            abort();
        close(log);
    }
    return 0;
}
