// Makes a call that is not served, three times.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    for (int round = 0; round < 3; round++)
        printf("%s ", syscall(SYS_mq_unlink, "queue") == -1 ? strerrorname_np(errno) : "served");
}
