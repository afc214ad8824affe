// Reports each SIGINT, and exits with 3 on SIGTERM.
#include <signal.h>
#include <unistd.h>

static void handle(int signal) {
    if (signal == SIGTERM)
        _exit(3);
    if (write(1, "interrupted\n", 12) < 0)
        _exit(1);
}

int main(void) {
    signal(SIGINT, handle);
    signal(SIGTERM, handle);
    if (write(1, "ready\n", 6) < 0)
        return 1;
    for (;;)
        pause();
}
