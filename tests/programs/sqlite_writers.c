/* sqlite_writers JOURNAL_MODE SEED: checks the database in the working directory, then keeps two
 * processes committing to it, and kills and replaces them at random. It ends only by being killed. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The library's header is in a package of its own, and these are all that we need of it. */
typedef struct sqlite3 sqlite3;
int sqlite3_open(const char *, sqlite3 **);
int sqlite3_close(sqlite3 *);
int sqlite3_busy_timeout(sqlite3 *, int);
int sqlite3_exec(sqlite3 *, const char *, int (*)(void *, int, char **, char **), void *, char **);
const char *sqlite3_errmsg(sqlite3 *);

static sqlite3 *database;
/* Each writer sends a byte after its first commit, so that kills never outrun all progress. */
static int started[2];

static int print_row(void *unused, int count, char **values, char **names) {
    puts(values[0]);
    return 0;
}

static void run(const char *sql) {
    if (!sqlite3_exec(database, sql, print_row, NULL, NULL)) return;
    fprintf(stderr, "%s: %s\n", sql, sqlite3_errmsg(database));
    exit(1);
}

static void open_database(void) {
    sqlite3_open("test.db", &database);
    sqlite3_busy_timeout(database, 100000);
    /* A small cache makes a transaction reach the file before it commits. */
    run("PRAGMA synchronous = EXTRA; PRAGMA cache_size = 4");
}

/* Each commit adds a row, counts it, and drops old rows so that pages are reused. */
static void write_for_ever(int writer) {
    char commit[600];
    snprintf(commit, sizeof commit,
             "BEGIN IMMEDIATE; UPDATE writers SET commits = commits + 1 WHERE id = %1$d;"
             "INSERT INTO rows SELECT id, commits, randomblob(abs(random() %% 40000)) FROM writers WHERE id = %1$d;"
             "DELETE FROM rows WHERE writer = %1$d AND number <= (SELECT commits - 20 FROM writers WHERE id = %1$d);"
             "COMMIT; SELECT 'committed ' || id || ' ' || commits FROM writers WHERE id = %1$d",
             writer);
    open_database();
    run(commit);
    if (write(started[1], "", 1) != 1) exit(1);
    for (;; usleep(rand() % 20000)) run(commit);
}

static pid_t start(int writer) {
    pid_t child = fork();
    char byte;
    if (!child) write_for_ever(writer);
    if (child < 0 || read(started[0], &byte, 1) != 1) exit(1);
    return child;
}

int main(int argc, char **argv) {
    char mode[64];
    if (argc != 3 || pipe(started)) return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    srand(atoi(argv[2]));
    snprintf(mode, sizeof mode, "PRAGMA journal_mode = %s", argv[1]);
    open_database();
    run(mode);
    run("CREATE TABLE IF NOT EXISTS writers (id INTEGER PRIMARY KEY, commits);"
        "CREATE TABLE IF NOT EXISTS rows (writer, number, data, UNIQUE (writer, number));"
        "INSERT OR IGNORE INTO writers VALUES (0, 0), (1, 0);"
        "SELECT 'integrity ' || integrity_check FROM pragma_integrity_check;"
        "SELECT 'half-done writers ' || count(*) FROM writers WHERE min(commits, 20) !="
        "  (SELECT count(*) FROM rows WHERE writer = id AND number > commits - 20 AND number <= commits);"
        "SELECT 'found ' || id || ' ' || commits FROM writers; SELECT 'checked'");
    sqlite3_close(database);

    pid_t writers[] = {start(0), start(1)};
    for (int kills = 1;; kills++) {
        int status, victim = rand() % 2;
        usleep(rand() % 400000);
        kill(writers[victim], SIGKILL);
        if (waitpid(writers[victim], &status, 0) < 0 || status != SIGKILL) return 1;
        writers[victim] = start(victim);
        printf("kills %d\n", kills);
    }
}
