// Giving up root, and what is refused afterwards. It starts as root, in an empty folder.
#include "../network/show.h"
#include <grp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <utime.h>

static void make(const char *path, int mode, int user, int group) {
    MUST(close(MUST(creat(path, mode))) | chown(path, user, group));
}

static void show_ids(void) {
    uid_t real, effective, saved;
    MUST(getresuid(&real, &effective, &saved));
    printf("%d %d %d\n", real, effective, saved);
}

static void *idle(void *nothing) { return pause(), nothing; }

int main(void) {
    umask(0);
    MUST(mkdir("jail", 0755) | mkdir("jail/tmp", 01777) | mkdir("jail/private", 0700));
    SHOW(chroot("jail") | chdir("/../tmp"));
    puts(getcwd(buffer, 100));
    make("root", 0644, 0, 0), make("team", 0060, 0, 7), make("own", 0066, 33, 33);
    make("/private/file", 0666, 0, 0), make("/fixed", 0666, 0, 0);
    pid_t parent = getpid();
    if (later() > 0) return reap();

    pthread_create(&(pthread_t){0}, NULL, idle, NULL);
    SHOW(setgroups(2, (gid_t[]){9, 7}) | setgid(33) | seteuid(33)), show_ids();
    SHOW(access("root", W_OK));
    SHOW(faccessat(AT_FDCWD, "root", W_OK, AT_EACCESS));
    SHOW(setreuid(33, 0)), show_ids();
    SHOW(setuid(33)), show_ids();
    SHOW(setuid(0));
    SHOW(setgid(0));
    SHOW(setgroups(0, NULL));
    SHOW(getgroups(0, NULL));

    SHOW(open("root", O_RDONLY) > 0);
    SHOW(open("root", O_WRONLY));
    SHOW(truncate("root", 0));
    SHOW(open("team", O_RDWR) > 0);
    SHOW(open("own", O_RDONLY));
    SHOW(open("/private/file", O_RDONLY));
    SHOW(chdir("/private"));
    SHOW(creat("/new", 0666));
    SHOW(unlink("/fixed"));
    SHOW(unlink("root"));
    SHOW(rename("own", "root"));
    SHOW(utime("/fixed", NULL));
    SHOW(utime("/fixed", &(struct utimbuf){1, 1}));
    SHOW(chmod("root", 0777));
    SHOW(chmod("own", 0601));
    SHOW(execl("own", "own", NULL));
    SHOW(chown("own", 0, -1));
    SHOW(chown("own", -1, 7));
    SHOW(chown("own", -1, 8));
    struct stat status;
    SHOW(fstat(creat("new", 0), &status));
    printf("%d %d\n", status.st_uid, status.st_gid);
    SHOW(unlink("new"));
    SHOW(chroot("/tmp"));
    SHOW(kill(parent, 0));
    SHOW(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}));
    SHOW(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 101}));
}
