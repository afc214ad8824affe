# The fields of `Registers`, within the thread's block. The vectors are at its start.
.set AT_R8, {registers}
.set AT_R9, AT_R8 + 8
.set AT_R10, AT_R8 + 16
.set AT_R12, AT_R8 + 32
.set AT_R13, AT_R8 + 40
.set AT_R14, AT_R8 + 48
.set AT_R15, AT_R8 + 56
.set AT_RDI, AT_R8 + 64
.set AT_RSI, AT_R8 + 72
.set AT_RBP, AT_R8 + 80
.set AT_RBX, AT_R8 + 88
.set AT_RDX, AT_R8 + 96
.set AT_RAX, AT_R8 + 104
.set AT_RSP, AT_R8 + 120
.set AT_RIP, AT_R8 + 128
.set AT_FLAGS, AT_R8 + 136

.macro load_arguments
    mov r9, [rdi + 40]
    mov r8, [rdi + 32]
    mov r10, [rdi + 24]
    mov rdx, [rdi + 16]
    mov rsi, [rdi + 8]
    mov rdi, [rdi]
.endm

.text
.globl arrakis_bounce, arrakis_entry, arrakis_first_exit, arrakis_exit, arrakis_gate, arrakis_clone
.globl arrakis_interruptible, arrakis_sleep_check, arrakis_sleep_made, arrakis_sleep_cancelled

.p2align 6
arrakis_bounce:
    mov byte ptr gs:[{bounced}], 1
arrakis_entry:
    mov r11, gs:[{this}]
    mov [r11 + AT_RSP], rsp
    mov rsp, [r11 + {stack_top}]
    mov [r11 + AT_RIP], rcx
    pushfq
    pop qword ptr [r11 + AT_FLAGS]
    cld
    mov [r11 + AT_RAX], rax
    mov [r11 + AT_RDI], rdi
    mov [r11 + AT_RSI], rsi
    mov [r11 + AT_RDX], rdx
    mov [r11 + AT_R10], r10
    mov [r11 + AT_R8], r8
    mov [r11 + AT_R9], r9
    # Rust keeps these six, so they are saved only for signal frames and for `clone`.
    mov [r11 + AT_RBX], rbx
    mov [r11 + AT_RBP], rbp
    mov [r11 + AT_R12], r12
    mov [r11 + AT_R13], r13
    mov [r11 + AT_R14], r14
    mov [r11 + AT_R15], r15
.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps [r11 + 16 * \n], xmm\n
.endr
    mov rdi, r11
    call {serve}
.Lleave:
    mov rcx, gs:[{this}]
.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps xmm\n, [rcx + 16 * \n]
.endr

# From here to the gate, a signal's handler takes the general registers from the block, and so acts as
# if the exit were complete. That closes the race between the check and the jump.
arrakis_exit:
    cmp byte ptr [rcx + {attention}], 0
    jne arrakis_gate
    mov rdi, [rcx + AT_RDI]
    mov rsi, [rcx + AT_RSI]
    mov rdx, [rcx + AT_RDX]
    mov r10, [rcx + AT_R10]
    mov r8, [rcx + AT_R8]
    mov r9, [rcx + AT_R9]
    mov r11, [rcx + AT_FLAGS]
    # `popf` is slow. With the direction flag clear, only the arithmetic flags can have changed.
    test r11d, 0x400
    jz 2f
    std
2:  mov eax, r11d
    and eax, 0x800
    shl eax, 19
    add eax, eax
    mov eax, r11d
    xchg al, ah
    sahf
    mov rax, [rcx + AT_RAX]
    mov rsp, [rcx + AT_RSP]
    mov rcx, [rcx + AT_RIP]
    jmp rcx
arrakis_gate:
    hlt

# The child of a clone has its block in r9.
arrakis_clone:
    load_arguments
    mov eax, {clone}
    syscall
    test rax, rax
    jz 2f
    ret
2:  mov rdi, r9
    call {begin}
arrakis_first_exit:
    mov rcx, gs:[{this}]
    mov rbx, [rcx + AT_RBX]
    mov rbp, [rcx + AT_RBP]
    mov r12, [rcx + AT_R12]
    mov r13, [rcx + AT_R13]
    mov r14, [rcx + AT_R14]
    mov r15, [rcx + AT_R15]
    jmp .Lleave

# A signal between the check and the call moves the thread on to `arrakis_sleep_cancelled`.
arrakis_interruptible:
    mov rax, rsi
    load_arguments
arrakis_sleep_check:
    cmp byte ptr gs:[{attention}], 0
    jne arrakis_sleep_cancelled
    syscall
arrakis_sleep_made:
    mov edx, 1
    ret
arrakis_sleep_cancelled:
    xor edx, edx
    ret
