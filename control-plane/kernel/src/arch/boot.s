# Takes the first CPU from 32-bit mode, and the others from real mode, to Rust in the top half.
.set BASE, 0xffffffff80000000
.set TABLE, 0x3                         # present, writable
.set LARGE, 0x83                        # the same, and 2 MiB
.set WRITABLE, 0x2
.set GLOBAL, 0x100
.set NO_EXECUTE, 1 << 63

.section .note.pvh, "a", @note
.balign 4
    .long 4, 8, 18                      # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_entry - BASE

.section .text.boot, "ax"
# Copied to a low page, where a start-up interrupt begins with that page as the code segment.
.code16
.globl trampoline, trampoline_end
trampoline:
    cli
    lgdtl %cs:(boot_gdt_pointer - trampoline)
    mov $1, %eax
    mov %eax, %cr0
    ljmpl $0x08, $(other_cpu - BASE)
boot_gdt_pointer:
    .word 4 * 8 - 1
    .long boot_gdt - BASE
trampoline_end:

.code32
other_cpu:
    xor %ebx, %ebx
.Lprotected:
    mov $0x18, %eax
    mov %eax, %ds
.globl pvh_entry
pvh_entry:                              # ebx: the start information, or 0 on the other CPUs
    lgdt boot_gdt_pointer - BASE
    mov $0x6a0, %eax                    # PAE, global pages, SSE
    mov %eax, %cr4
    mov $(KERNEL_ROOT - BASE), %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx               # EFER: syscall, long mode, no-execute
    rdmsr
    or $0x901, %eax
    wrmsr
    mov $0x80050033, %eax               # paging, alignment checks, write protection, native FPU
    mov %eax, %cr0
    ljmp $0x10, $(1f - BASE)
.code64
1:  mov $0x18, %eax
    mov %eax, %ss
    xor %eax, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %fs
    mov %eax, %gs
    movabs $2f, %rax
    jmp *%rax
2:  cld
    mov %ebx, %edi
    test %edi, %edi
    jz 3f
    lea boot_stack_top(%rip), %rsp
    call {first_cpu}
3:  lea other_stack_top(%rip), %rsp
    call {other_cpu}

.balign 8
boot_gdt:
    .quad 0, 0x00cf9b000000ffff, 0x00af9b000000ffff, 0x00cf93000000ffff

.section .data.boot, "aw"
.balign 4096
.globl KERNEL_ROOT
KERNEL_ROOT:
    .quad identity_3 - BASE + TABLE
    .fill 255, 8, 0
    .quad direct_3 - BASE + TABLE
    .fill 254, 8, 0
    .quad kernel_3 - BASE + TABLE
identity_3:
    .quad identity_2 - BASE + TABLE
    .fill 511, 8, 0
identity_2:
    .quad 0, 0x200000 + LARGE - WRITABLE
    .fill 510, 8, 0
kernel_3:
    .fill 510, 8, 0
    .quad kernel_2 - BASE + TABLE, 0
kernel_2:
    .quad 0, 0x200000 + LARGE - WRITABLE + GLOBAL, 0x400000 + LARGE + GLOBAL + NO_EXECUTE
    .fill 509, 8, 0
direct_3:                               # the first 4 GiB
    .irp gigabyte, 0, 1, 2, 3
    .quad direct_2 - BASE + \gigabyte * 4096 + TABLE
    .endr
    .fill 508, 8, 0
direct_2:
    .set .Lpage, 0
    .rept 2048
    .quad .Lpage + LARGE + GLOBAL + NO_EXECUTE
    .set .Lpage, .Lpage + 0x200000
    .endr

.section .bss.boot, "aw", @nobits
.balign 16
    .skip 256 << 10
boot_stack_top:
    .skip 32 << 10                      # the other CPUs start one at a time
other_stack_top:
.text
