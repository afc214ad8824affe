// Runs mutations of a tiny program and of its interpreter: `elf_fuzz SEED ROUNDS`. Each must be refused,
// run, or die alone.
#include "../network/show.h"
#include <elf.h>
#include <stddef.h>

enum { RAN = 42, REFUSED = 43, SEGMENTS = 3 };

struct program {
    Elf64_Ehdr header;
    Elf64_Phdr segments[SEGMENTS];
    char interpreter[24];
    unsigned char code[12];
};

static struct program sound(int type, int is_interpreted) {
    long base = type == ET_EXEC ? 0x400000 : 0;
    return (struct program){
        {{0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT}, type, EM_X86_64, EV_CURRENT,
         base + offsetof(struct program, code), sizeof(Elf64_Ehdr), 0, 0, sizeof(Elf64_Ehdr),
         sizeof(Elf64_Phdr), SEGMENTS},
        {{PT_LOAD, PF_R | PF_X, 0, base, 0, sizeof(struct program), sizeof(struct program), 4096},
         {PT_LOAD, PF_R | PF_W, 16, base + 0x2010, 0, 100, 10000, 4096},
         {is_interpreted ? PT_INTERP : PT_NULL, PF_R, offsetof(struct program, interpreter), 0, 0,
          sizeof "/tmp/interpreter"}},
        "/tmp/interpreter",
        {0xb8, 231, 0, 0, 0, 0xbf, RAN, 0, 0, 0, 0x0f, 0x05}, // exit_group(RAN)
    };
}

// The ends of pages, of the address space, and of what the library keeps for itself.
static const long EDGES[] = {
    0, 4096, 1L << 20, 1L << 31, 1L << 32, 1L << 46, 1L << 47, 1UL << 63, 0x400000000000,
    0x5f0000000000, 0x600000000000, 0x600000080000, 0x610000000000, 0x630000000000, 0x7ffffffff000,
};

static void mutate(struct program *program) {
    long *word = (long *)program + random() % (offsetof(struct program, interpreter) / 8);
    long edge = EDGES[random() % (sizeof EDGES / sizeof *EDGES)];
    switch (random() % 5) {
    case 0: *word ^= 1UL << random() % 64; break;
    case 1: ((short *)word)[random() % 4] = random() % 2 ? random() % 8 : random(); break;
    case 2: *word = edge + (unsigned long)(random() % 3) - 1; break;
    case 3: *word = edge | (*word & 4095); break;
    default: *word = -(unsigned long)edge;
    }
}

static void store(const char *path, const struct program *program, size_t len) {
    unlink(path);
    int file = MUST(open(path, O_CREAT | O_WRONLY, 0755));
    MUST(write(file, program, len));
    close(file);
}

static int run(void) {
    if (MUST(vfork()) == 0) {
        alarm(20);
        execl("/tmp/program", "program", NULL);
        _exit(REFUSED);
    }
    int status = reap();
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static int run_both(const struct program both[2], size_t len) {
    store("/tmp/program", &both[0], len);
    store("/tmp/interpreter", &both[1], sizeof *both);
    return run();
}

// An entry point within the library once ended the whole application.
static void findings(void) {
    struct program both[] = {sound(ET_EXEC, 0), sound(ET_DYN, 0)};
    both[0].header.e_entry = 0x600000000000;
    if (run_both(both, sizeof *both) == RAN) exit(1);
}

int main(int count, char **words) {
    int ran = 0, refused = 0, died = 0;
    srandom(atol(words[1]));
    findings();
    for (int left = atoi(words[2]); left > 0; left--) {
        int is_interpreted = random() % 2;
        struct program both[] = {sound(random() % 2 ? ET_EXEC : ET_DYN, is_interpreted), sound(ET_DYN, 0)};
        for (int changes = random() % 3; changes >= 0; changes--) mutate(&both[is_interpreted & random()]);
        int outcome = run_both(both, random() % 20 ? sizeof *both : random() % sizeof *both);
        ++*(outcome == RAN ? &ran : outcome == REFUSED ? &refused : &died);
    }
    printf("%d ran, %d were refused, %d died\n", ran, refused, died);
    return run_both((struct program[]){sound(ET_DYN, 1), sound(ET_DYN, 0)}, sizeof(struct program)) != RAN;
}
