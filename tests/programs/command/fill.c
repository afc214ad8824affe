// `fill write` appends and syncs blocks until that fails, and prints how many were synced and why
// no more. `fill read COUNT` checks that they are there.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static unsigned block[16384], found[16384];

static void make_block(unsigned number) {
    for (unsigned i = 0; i < sizeof block / sizeof *block; i++)
        block[i] = number * 2654435761u + i;
}

static int append_block(int file) {
    for (size_t done = 0; done < sizeof block;) {
        ssize_t written = write(file, (char *)block + done, sizeof block - done);
        if (written < 0)
            return -1;
        done += written;
    }
    return fdatasync(file);
}

int main(int argc, char **argv) {
    int file = open("full", argc == 2 ? O_WRONLY | O_CREAT | O_APPEND : O_RDONLY, 0644);
    if (file < 0 || (argc == 2 && fsync(open(".", O_RDONLY)) < 0))
        return perror("full"), 1;
    unsigned count = 0;
    if (argc == 2) {
        while (make_block(count), append_block(file) == 0)
            count++;
        printf("%u %s\n", count, strerror(errno));
        return 0;
    }
    for (; count < strtoul(argv[2], NULL, 10); count++) {
        make_block(count);
        if (read(file, found, sizeof found) != sizeof found || memcmp(found, block, sizeof block))
            return printf("block %u is wrong: %s\n", count, strerror(errno)), 1;
    }
    puts("whole");
}
