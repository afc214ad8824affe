// Threads that meet on one epoll, or on one name.
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { THREADS = 3, ROUNDS = 300 };
static int epoll, event;
static atomic_int count, done;
static pthread_barrier_t barrier;

// A level that stays up reaches every waiter.
static void *await_level(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&barrier);
        count += epoll_wait(epoll, &(struct epoll_event){0}, 1, count ? 0 : 20000) != 1;
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

static void raise_level(void) {
    epoll_ctl(epoll, EPOLL_CTL_ADD, event, &(struct epoll_event){.events = EPOLLIN});
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&barrier);
        eventfd_write(event, 1);
        pthread_barrier_wait(&barrier);
        eventfd_read(event, &(eventfd_t){0});
    }
}

// A one-shot event reaches one.
static void *take_shots(void *unused) {
    while (!done) {
        eventfd_write(event, 1);
        count += epoll_wait(epoll, &(struct epoll_event){0}, 1, 0);
        sched_yield();
    }
    return unused;
}

static void fire_shots(void) {
    for (int round = 0; round < ROUNDS; round++) {
        epoll_ctl(epoll, EPOLL_CTL_MOD, event, &(struct epoll_event){.events = EPOLLIN | EPOLLONESHOT});
        while (count <= round)
            sched_yield();
    }
}

// A name that is only ever replaced is always there.
static void *read_name(void *unused) {
    for (char byte; !done;) {
        int file = open("name", O_RDONLY);
        count += read(file, &byte, 1) != 1 || stat("name", &(struct stat){0}) != 0;
        close(file);
    }
    return unused;
}

static void replace_name_once(void) {
    int file = creat("new", 0600);
    count += write(file, "x", 1) != 1 || close(file) != 0 || rename("new", "name") != 0;
}

static void replace_name(void) {
    for (int round = 0; round < ROUNDS; round++)
        replace_name_once();
}

static void race(const char *what, void *(*others)(void *), void (*own)(void)) {
    pthread_t threads[THREADS];
    count = done = 0;
    for (int index = 0; index < THREADS; index++)
        pthread_create(&threads[index], NULL, others, NULL);
    own();
    done = 1;
    for (int index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
    printf("%s: %d\n", what, count);
}

int main(void) {
    epoll = epoll_create1(0), event = eventfd(0, 0);
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    race("waiters left asleep", await_level, raise_level);
    epoll_ctl(epoll, EPOLL_CTL_MOD, event, &(struct epoll_event){.events = 0});
    race("shots taken", take_shots, fire_shots);
    replace_name_once();
    race("times missing", read_name, replace_name);
}
