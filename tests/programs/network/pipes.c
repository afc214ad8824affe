// Pipes and FIFOs: capacity, atomic writes, and what each end sees when the other has gone.
#include "show.h"
#include <limits.h>
#include <sys/stat.h>

static int ends[2];

static void filling(void) {
    MUST(pipe2(ends, O_NONBLOCK));
    SHOW(read(ends[0], buffer, 1));
    SHOW(read(ends[1], buffer, 1));
    SHOW(write(ends[0], buffer, 1));
    SHOW(write(ends[1], unmapped, 1));
    SHOW(lseek(ends[0], 0, SEEK_CUR));
    SHOW(fcntl(ends[0], F_GETPIPE_SZ));
    SHOW(write(ends[1], buffer, sizeof buffer));
    SHOW(unread(ends[0]));
    SHOW(ready(ends[1], 0));
    SHOW(read(ends[0], buffer, PIPE_BUF - 1));
    SHOW(write(ends[1], buffer, PIPE_BUF));
    SHOW(read(ends[0], buffer, 1));
    SHOW(ready(ends[1], 0));
    SHOW(write(ends[1], buffer, 2 * PIPE_BUF));
}

static void losing_the_writer(void) {
    MUST(pipe(ends));
    SHOW(write(ends[1], "last", 4));
    close(ends[1]);
    SHOW(ready(ends[0], 0));
    SHOW(read(ends[0], buffer, 9));
    SHOW(ready(ends[0], 0));
    SHOW(read(ends[0], buffer, 9));
}

static void losing_the_reader(void) {
    MUST(pipe(ends));
    close(ends[0]);
    SHOW(ready(ends[1], 0));
    if (later() == 0) _exit(write(ends[1], "x", 1));
    SHOW(WTERMSIG(reap()) == SIGPIPE);
    signal(SIGPIPE, SIG_IGN);
    SHOW(write(ends[1], "x", 1));
}

static void streaming(void) {
    MUST(pipe(ends));
    SHOW(stream(ends[1], ends[0], 3 << 20));
}

static void several_writers(void) {
    MUST(pipe(ends));
    for (int writer = 0; writer < 3; writer++) {
        if (later() != 0) continue;
        memset(buffer, 'a' + writer, 3000);
        for (int i = 0; i < 100; i++) MUST(write(ends[1], buffer, 3000));
        _exit(0);
    }
    close(ends[1]);
    int whole = 0;
    for (FILE *in = fdopen(ends[0], "r"); fread(buffer, 3000, 1, in) == 1;)
        whole += memcmp(buffer, buffer + 1, 2999) == 0;
    SHOW(whole);
    SHOW(reap() | reap() | reap());
}

static void fifos(void) {
    struct stat by_name, by_descriptor;
    SHOW(mkfifo("fifo", 0640));
    SHOW(mkfifo("fifo", 0640));
    SHOW(mknod("plain", 0600, 0));
    SHOW(open("fifo", O_WRONLY | O_NONBLOCK));
    int reader = MUST(open("fifo", O_RDONLY | O_NONBLOCK));
    SHOW(ready(reader, 0));
    SHOW(read(reader, buffer, 9));
    int first = MUST(open("fifo", O_WRONLY | O_TRUNC)), second = MUST(open("fifo", O_WRONLY));
    SHOW(read(reader, buffer, 9));
    SHOW(write(first, "ab", 2) + write(second, "c", 1));
    stat("fifo", &by_name), fstat(first, &by_descriptor);
    printf("%o %ld %d\n", by_name.st_mode & ~077, by_name.st_size, by_name.st_ino == by_descriptor.st_ino);
    close(first);
    SHOW(ready(reader, 0));
    close(second);
    SHOW(ready(reader, 0));
    SHOW(read(reader, buffer, 1));
    close(reader);

    // The unread bytes went with the last end.
    int both = MUST(open("fifo", O_RDWR));
    SHOW(ready(both, 0));
    SHOW(write(both, "x", 1));
    SHOW(ready(both, 0));
    close(both);

    // Whichever comes first waits for the other.
    if (later() == 0) _exit(write(open("fifo", O_WRONLY), "late", 4));
    SHOW(read(reader = open("fifo", O_RDONLY), buffer, 9));
    SHOW(reap());
    close(reader);
    if (later() == 0) _exit(read(open("fifo", O_RDONLY), buffer, 9));
    SHOW(write(open("fifo", O_WRONLY), "early", 5));
    SHOW(reap());
}

int main(void) {
    RUN(filling);
    RUN(losing_the_writer);
    RUN(losing_the_reader);
    RUN(streaming);
    RUN(several_writers);
    RUN(fifos);
}
