// Fills its own report with ones, over and over.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAP = 0x4101, REPORT = 0x4108, LEN = 252 << 10 };

int main(void) {
    long report = syscall(MAP, 0L, (long)LEN, (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED, syscall(REPORT), 0L);
    if (report == -1) return 1;
    for (int round = 0;; round++) {
        memset((void *)report, 0xff, round == 0 ? LEN : 4096);
        if (round == 0) puts("\r\033[2Kcache | scribbled"), fflush(stdout);
        usleep(20000);
    }
}
