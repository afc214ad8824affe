// sendfile, copy_file_range, memfd_create and System V shared memory.
#include "../network/show.h"
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/shm.h>

#define LEN 300000

static long matching(int from) {
    long total = 0, right = 0;
    for (long got; (got = MUST(read(from, buffer, sizeof buffer))) > 0;)
        for (long i = 0; i < got; i++) right += (unsigned char)buffer[i] == pattern(total++);
    return right == total ? right : -2;
}

static void files(void) {
    int source = MUST(open("source", O_RDWR | O_CREAT, 0600)), near, far;
    int target = MUST(open("target", O_RDWR | O_CREAT, 0600));
    for (long at = 0; at < LEN; at += 1000) {
        for (int i = 0; i < 1000; i++) buffer[i] = pattern(at + i);
        MUST(write(source, buffer, 1000));
    }
    off_t offset = 0;
    tcp_pair(&near, &far);
    SHOW(sendfile(near, source, NULL, 1));
    if (later() == 0) {
        MUST(fcntl(near, F_SETFL, O_NONBLOCK));
        while (offset < LEN) sendfile(near, source, &offset, 1L << 40), ready(near, POLLOUT);
        _exit(0);
    }
    close(near);
    SHOW(matching(far));
    SHOW(reap());
    SHOW(lseek(source, 0, SEEK_CUR));
    SHOW(sendfile(target, source, &(off_t){-1}, 1));

    SHOW(lseek(source, 0, SEEK_SET));
    SHOW(sendfile(target, source, NULL, 1000));
    off_t from = 1000, to = 1000;
    SHOW(copy_file_range(source, &from, target, &to, LEN, 0));
    printf("%ld %ld %ld\n", from, to, lseek(source, 0, SEEK_CUR));
    SHOW(lseek(target, 0, SEEK_SET));
    SHOW(matching(target));
}

static void memory(void) {
    int file = MUST(memfd_create("name", MFD_CLOEXEC));
    int id = MUST(shmget(IPC_PRIVATE, 10000, IPC_CREAT | 0600));
    SHOW(ftruncate(file, 4096));
    char *mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char *attached = shmat(id, NULL, 0);
    if (later() == 0) _exit(!(mapped[1] = 3, ((char *)shmat(id, NULL, 0))[9999] = 4));
    SHOW(reap());
    SHOW(shmctl(id, IPC_RMID, NULL));
    SHOW((pread(file, buffer, 2, 0), buffer[1] * 10 + attached[9999]));
    SHOW(shmdt(attached));
    SHOW(shmdt(attached));
    SHOW(shmat(id, NULL, 0));
    SHOW(shmget(IPC_PRIVATE, 0, IPC_CREAT));
}

int main(void) {
    RUN(files);
    RUN(memory);
}
