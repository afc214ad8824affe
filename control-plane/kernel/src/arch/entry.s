# Every way into the kernel builds a `Registers` at the top of the CPU's stack and calls Rust, which
# leaves there the state to go on with.
.text

.balign 16
.globl interrupt_stubs
interrupt_stubs:
    .set .Lvector, 0
    .rept 256
    .balign 16
    push $.Lvector
    jmp .Linterrupt
    .set .Lvector, .Lvector + 1
    .endr

.globl debug_entry, ignore_entry
debug_entry:                            # a single step can be delayed into the kernel
    testb $3, 8(%rsp)
    jnz interrupt_stubs + 16
ignore_entry:
    iretq

.globl syscall_entry
syscall_entry:
    swapgs
    mov %rsp, %gs:8
    mov %gs:0, %rsp
    push ${user_data}
    push %gs:8
    swapgs
    push %r11
    push ${user_code}
    push %rcx
    push $0
    push ${syscall}
    jmp .Lsave

.Linterrupt:
    # The stack's alignment tells whether an error code was pushed. The vector would not: a device
    # can send an interrupt with an exception's number.
    test $8, %spl
    jnz .Lsave
    push (%rsp)
    movq $0, 8(%rsp)
.Lsave:
    .irp register, rcx, rax, rdx, rbx, rbp, rsi, rdi, r15, r14, r13, r12, r11, r10, r9, r8
    push %\register
    .endr
    sub $256, %rsp
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps %xmm\n, \n * 16(%rsp)
    .endr
    push $2                             # clears the direction and alignment-check flags
    popfq
    mov %rsp, %rdi
    call {trap}

    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps \n * 16(%rsp), %xmm\n
    .endr
    add $256, %rsp
    test %al, %al
    .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx
    pop %\register
    .endr
    lea 16(%rsp), %rsp
    jnz 1f
    iretq
1:  mov 24(%rsp), %rsp
    sysretq

.globl idle_loop
idle_loop:
    sti
    hlt
    jmp idle_loop
