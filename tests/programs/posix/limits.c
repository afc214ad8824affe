// What a process meets at each limit, and how it goes on afterwards; process groups and sessions.
#include "../network/show.h"
#include <sys/epoll.h>
#include <sys/resource.h>

static void limit(int resource, rlim_t soft) {
    struct rlimit now;
    MUST(getrlimit(resource, &now));
    MUST(setrlimit(resource, &(struct rlimit){soft == RLIM_INFINITY ? now.rlim_max : soft, now.rlim_max}));
}

static void descriptors(void) {
    struct sockaddr_in address;
    int listener = bound(SOCK_STREAM, &address), near = MUST(socket(AF_INET, SOCK_STREAM, 0)), last = 0;
    MUST(listen(listener, 1));
    MUST(connect(near, ADDRESS(address)));
    limit(RLIMIT_NOFILE, 64);
    for (int copy; (copy = dup(0)) != -1;) last = copy;
    SHOW(accept(listener, NULL, NULL));
    SHOW(socket(AF_INET, SOCK_DGRAM, 0));
    SHOW(open("never", O_CREAT, 0600));
    SHOW(epoll_create1(0));
    close(last);
    SHOW(pipe((int[2]){}));

    // The client is still waiting.
    SHOW(accept(listener, NULL, NULL));
    SHOW(write(near, "x", 1) + read(last, buffer, 9));
    SHOW(access("never", F_OK));
    limit(RLIMIT_NOFILE, 256);
}

static void file_size(void) {
    int file = MUST(open("file", O_CREAT | O_WRONLY | O_APPEND, 0600));
    limit(RLIMIT_FSIZE, 100);
    SHOW(write(file, buffer, 150));
    if (later() == 0) _exit(write(file, "x", 1));
    SHOW(WTERMSIG(reap()));
    signal(SIGXFSZ, SIG_IGN);
    SHOW(write(file, "x", 1));
    SHOW(ftruncate(file, 101));
    SHOW(ftruncate(file, 90));
    SHOW(write(file, buffer, 150));
    limit(RLIMIT_FSIZE, RLIM_INFINITY);
    SHOW(write(file, buffer, 150));
}

static void cpu_time(void) {
    if (later() == 0) {
        limit(RLIMIT_CPU, 0);
        for (;;) {}
    }
    SHOW(WTERMSIG(reap()));
}

static void *nothing(void *unused) { return NULL; }

static void tasks(void) {
    if (later() == 0) {
        if (getuid() == 0) MUST(setuid(65534));
        limit(RLIMIT_NPROC, 1);
        SHOW(fork());
        SHOW(pthread_create(&(pthread_t){0}, NULL, nothing, NULL));
        limit(RLIMIT_NPROC, RLIM_INFINITY);
        SHOW(pthread_create(&(pthread_t){0}, NULL, nothing, NULL));
        exit(0);
    }
    SHOW(reap());
}

static pid_t sleeper(pid_t group) {
    pid_t child = MUST(fork());
    while (child == 0) pause();
    SHOW(setpgid(child, group));
    return child;
}

static void groups(void) {
    int status;
    siginfo_t info;
    fflush(stdout);
    pid_t outsider = sleeper(0), leader = sleeper(0), member = sleeper(leader), last = sleeper(leader);
    SHOW(getpgid(member) == leader);
    SHOW(setpgid(member, member + 100000));
    SHOW(waitpid(0, NULL, WNOHANG));
    SHOW(waitpid(-leader, NULL, WNOHANG));

    // One that has ended is still of its group.
    kill(outsider, SIGKILL);
    SHOW(waitid(P_PID, outsider, &info, WEXITED | WNOWAIT));
    if (later() == 0) _exit(kill(last, SIGTERM));
    SHOW(waitpid(-leader, &status, 0) == last);
    SHOW(kill(-leader, SIGUSR1));
    for (int i = 0; i < 3; i++) SHOW(waitid(P_PGID, leader, &info, WEXITED) ?: info.si_status);
    SHOW(waitpid(-outsider, &status, 0) == outsider);
    SHOW(reap());

    if (later() == 0) {
        SHOW(setpgid(getppid(), 0));
        SHOW(setsid() == getpid() && getsid(0) == getpid());
        SHOW(setsid());
        SHOW(setpgid(0, 0));
        exit(0);
    }
    SHOW(reap());
}

int main(void) {
    limit(RLIMIT_CORE, 0);
    RUN(descriptors);
    RUN(file_size);
    RUN(cpu_time);
    RUN(tasks);
    RUN(groups);
}
