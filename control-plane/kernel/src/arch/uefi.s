# The entry point of the UEFI program that `arrakis image` makes of the kernel.
#
# That program is the kernel's two large pages and then the boot image, wherever firmware chose to load
# it. This copies the kernel to its own address, ends the boot services, and goes on as PVH would.
.set KERNEL, 0x200000
.set KERNEL_LEN, 0x400000
.set HANDOVER, {handover} - BASE

.section .text.uefi, "ax"
uefi_entry:                             # rcx: the program's handle; rdx: the system table
    push %rbx
    push %rsi
    push %rdi
    push %r12
    push %r13
    sub $48, %rsp
    mov %rcx, %r12
    mov %rdx, %r13
    mov 0x60(%r13), %rbx                # the boot services

    mov $2, %ecx                        # AllocatePages: at this address, as a loader's code
    mov $1, %edx
    mov $(KERNEL_LEN >> 12), %r8d
    lea 40(%rsp), %r9
    movq $KERNEL, (%r9)
    call *0x28(%rbx)
    lea .Lno_room(%rip), %rdx
    test %rax, %rax
    jnz .Lrefuse
    lea uefi_entry(%rip), %rsi
    mov $KERNEL, %edi
    mov $KERNEL_LEN, %ecx
    rep movsb

    mov 0x40(%r13), %rcx                # a screen would otherwise show nothing at all
    jrcxz 1f
    lea .Lgreeting(%rip), %rdx
    call *8(%rcx)

1:  mov $(HANDOVER), %edi
    mov %r13, {system_table}(%rdi)
    mov %rsi, {image}(%rdi)
    lea uefi_entry - 0x1000(%rip), %rax # the program's headers, which say where it ends
    mov 0x3c(%rax), %ecx
    mov 0x50(%rax,%rcx), %ecx
    add %rcx, %rax
    mov %rax, {image} + 8(%rdi)
    mov 0x58(%r13), %rax                # the runtime services' GetTime
    lea {time}(%rdi), %rcx
    xor %edx, %edx
    call *0x18(%rax)

    mov $8, %esi                        # the map can change until an attempt to leave succeeds
1:  movq ${map_capacity}, {map_len}(%rdi)
    lea {map_len}(%rdi), %rcx           # GetMemoryMap
    lea {map}(%rdi), %rdx
    lea {map_key}(%rdi), %r8
    lea {map_stride}(%rdi), %r9
    lea 40(%rsp), %rax
    mov %rax, 32(%rsp)
    call *0x38(%rbx)
    test %rax, %rax
    jnz 2f
    mov %r12, %rcx                      # ExitBootServices
    mov {map_key}(%rdi), %rdx
    call *0xe8(%rbx)
    test %rax, %rax
    jz 3f
    dec %esi
    jnz 1b
2:  lea .Lno_exit(%rip), %rdx

.Lrefuse:                               # rdx: what to say on firmware's console
    mov 0x40(%r13), %rcx
    test %rcx, %rcx
    jz 1f
    call *8(%rcx)
    mov $5000000, %ecx                  # Stall, so that it can be read
    call *0xf8(%rbx)
1:  movabs $(1 << 63 | 1), %rax         # EFI_LOAD_ERROR
    add $48, %rsp
    pop %r13
    pop %r12
    pop %rdi
    pop %rsi
    pop %rbx
    ret

3:  cli
    mov %edi, %ebx
    mov $(.Lgdt_pointer - BASE), %eax
    lgdt (%rax)
    push $0x08
    mov $(1f - BASE), %eax
    push %rax
    lretq
.code32
1:  mov %cr0, %eax                      # out of long mode, by turning paging off
    btr $31, %eax
    mov %eax, %cr0
    jmp .Lprotected
.code64

.Lgdt_pointer:
    .word 4 * 8 - 1
    .quad boot_gdt - BASE

.macro line text
    .irpc letter, "\text"
    .ascii "\letter\0"
    .endr
    .word 13, 10, 0
.endm
.balign 2
.Lgreeting:
    line "arrakis: starting; the console is the serial port"
.Lno_room:
    line "arrakis: firmware is using the memory from 2 to 6 MiB that the kernel needs"
.Lno_exit:
    line "arrakis: firmware does not hand over its memory map"
.text
