# A whole ELF shared object in one page. Go's runtime insists on the symbol version.
.section .rodata
.globl arrakis_vdso
.p2align 6
arrakis_vdso:
.Lvdso:
    .byte 0x7f, 0x45, 0x4c, 0x46, 2, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0
    .short 3, 62                                # ET_DYN, x86-64
    .long 1
    .quad 0, .Lsegments - .Lvdso, 0
    .long 0
    .short 64, 56, 2, 64, 0, 0

.Lsegments:
    .long 1, 5                                  # PT_LOAD, read and execute
    .quad 0, 0, 0, 4096, 4096, 4096
    .long 2, 4                                  # PT_DYNAMIC, read
    .quad .Ldynamic - .Lvdso, .Ldynamic - .Lvdso, .Ldynamic - .Lvdso
    .quad .Lsymbols - .Ldynamic, .Lsymbols - .Ldynamic, 8

.Ldynamic:
    .quad 4, .Lhash - .Lvdso                    # DT_HASH
    .quad 5, .Lnames - .Lvdso                   # DT_STRTAB
    .quad 6, .Lsymbols - .Lvdso                 # DT_SYMTAB
    .quad 10, .Lnames_end - .Lnames             # DT_STRSZ
    .quad 11, 24                                # DT_SYMENT
    .quad 14, .Lsoname - .Lnames                # DT_SONAME
    .quad 0x6ffffff0, .Lsymbol_versions - .Lvdso    # DT_VERSYM
    .quad 0x6ffffffc, .Lversions - .Lvdso       # DT_VERDEF
    .quad 0x6ffffffd, 2                         # DT_VERDEFNUM
    .quad 0, 0

.Lsymbols:
    .zero 24
.irp name, clock_gettime, gettimeofday, time
    .long .Lname_\name - .Lnames
    .byte 0x12, 0                               # a global function
    .short 1
    .quad .L\name - .Lvdso, 0
.endr

.Lhash:
    .long 1, 4, 1                               # one bucket, whose chain is every symbol
    .long 0, 2, 3, 0

.Lsymbol_versions:
    .short 0, 2, 2, 2

# Each has flags, an index, its name's hash, and the offsets of its name's record and of the next.
.Lversions:
    .short 1, 1, 1, 1                           # the object's own
    .long 0xdeebfa1, 20, 28, .Lsoname - .Lnames, 0
    .short 1, 0, 2, 1
    .long 0x3ae75f6, 20, 0, .Lversion - .Lnames, 0

.Lnames:
    .byte 0
.Lversion:
    .asciz "LINUX_2.6"
.Lsoname:
    .asciz "linux-vdso.so.1"
.irp name, clock_gettime, gettimeofday, time
.Lname_\name:
    .asciz "__vdso_\name"
.endr
.Lnames_end:

# Monotonic nanoseconds in rax, and the machine page in r8.
.macro now
    lea r8, [rip + .Lvdso + {machine}]
    rdtsc
    shl rdx, 32
    or rax, rdx
    sub rax, [r8 + {tsc_base}]
    mul qword ptr [r8 + {tsc_scale}]
    shrd rax, rdx, 32
.endm

# Splits rax into seconds in rdx and nanoseconds in rcx, dividing by a multiplication.
.macro split
    mov rcx, rax
    shr rax, 9
    movabs rdx, 0x44b82fa09b5a53
    mul rdx
    shr rdx, 11
    imul rax, rdx, 1000000000
    sub rcx, rax
.endm

.p2align 4
.Lclock_gettime:
    cmp edi, 31
    ja 3f
    mov eax, {local_clocks}
    bt eax, edi
    jnc 3f
    now
    mov ecx, {wall_clocks}
    bt ecx, edi
    jnc 2f
    add rax, [r8 + {realtime_offset}]
2:  split
    mov [rsi], rdx
    mov [rsi + 8], rcx
    xor eax, eax
    ret
# The CPU clocks, by the way that a rewritten site takes.
3:  mov eax, {clock_gettime}
    lea rcx, [rip + 4f]
    jmp qword ptr gs:[{entry}]
4:  ret

.p2align 4
.Lgettimeofday:
    test rdi, rdi
    jz 2f
    now
    add rax, [r8 + {realtime_offset}]
    split
    imul rcx, rcx, 274877907
    shr rcx, 38
    mov [rdi], rdx
    mov [rdi + 8], rcx
2:  test rsi, rsi
    jz 3f
    mov qword ptr [rsi], 0
3:  xor eax, eax
    ret

.p2align 4
.Ltime:
    now
    add rax, [r8 + {realtime_offset}]
    split
    test rdi, rdi
    jz 2f
    mov [rdi], rdx
2:  mov rax, rdx
    ret

    .zero 4096 - (. - .Lvdso)
.text
