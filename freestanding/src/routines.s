# The copies are on the data path. They use SSE2 moves: `rep movsb` starts slowly on hardware and moves
# a byte at a time under emulation, and AVX would clobber state that the library's entry does not save.
.text

# Up to 32 bytes, both ends are loaded before either is stored, so overlap does no harm.
routine memcpy
routine memmove
    mov rax, rdi
    cmp rdx, 16
    jb .Lcopy_under_16
    movups xmm0, [rsi]
    movups xmm1, [rsi + rdx - 16]
    cmp rdx, 32
    ja .Lcopy_long
.Lcopy_ends:
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm1
    ret
.Lcopy_under_16:
    cmp edx, 8
    jb .Lcopy_under_8
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
.Lcopy_under_8:
    cmp edx, 4
    jb .Lcopy_under_4
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
.Lcopy_under_4:
    test edx, edx
    jz .Lcopy_done
    mov r8d, edx
    shr r8d, 1
    movzx ecx, byte ptr [rsi]
    movzx r9d, byte ptr [rsi + r8]
    movzx esi, byte ptr [rsi + rdx - 1]
    mov [rdi], cl
    mov [rdi + r8], r9b
    mov [rdi + rdx - 1], sil
.Lcopy_done:
    ret
.Lcopy_long:
    mov rcx, rdi
    sub rcx, rsi
    cmp rcx, rdx
    jb .Lcopy_backward
    # The stores in between are aligned.
    mov ecx, edi
    or ecx, -16
    neg ecx
    lea r8, [rdx - 64]
    jmp .Lcopy_64_test
.Lcopy_64:
    movups xmm2, [rsi + rcx]
    movups xmm3, [rsi + rcx + 16]
    movups xmm4, [rsi + rcx + 32]
    movups xmm5, [rsi + rcx + 48]
    movups [rdi + rcx], xmm2
    movups [rdi + rcx + 16], xmm3
    movups [rdi + rcx + 32], xmm4
    movups [rdi + rcx + 48], xmm5
    add rcx, 64
.Lcopy_64_test:
    cmp rcx, r8
    jle .Lcopy_64
    add r8, 48
.Lcopy_16:
    cmp rcx, r8
    jge .Lcopy_ends
    movups xmm2, [rsi + rcx]
    movups [rdi + rcx], xmm2
    add rcx, 16
    jmp .Lcopy_16
.Lcopy_backward:
    lea rcx, [rdx - 32]
.Lcopy_16_backward:
    movups xmm2, [rsi + rcx]
    movups [rdi + rcx], xmm2
    sub rcx, 16
    jg .Lcopy_16_backward
    jmp .Lcopy_ends

routine memset
    mov rax, rdi
    cmp rdx, 16
    jb .Lset_bytes
    movzx esi, sil
    imul esi, esi, 0x01010101
    movd xmm0, esi
    pshufd xmm0, xmm0, 0
    movups [rdi], xmm0
    jmp .Lset_64_test
.Lset_64:
    movups [rdi + rdx - 16], xmm0
    movups [rdi + rdx - 32], xmm0
    movups [rdi + rdx - 48], xmm0
    movups [rdi + rdx - 64], xmm0
    sub rdx, 64
.Lset_64_test:
    cmp rdx, 64
    jae .Lset_64
.Lset_16:
    sub rdx, 16
    jle .Lset_done
    movups [rdi + rdx], xmm0
    jmp .Lset_16
.Lset_bytes:
    sub rdx, 1
    jb .Lset_done
    mov [rdi + rdx], sil
    jmp .Lset_bytes
.Lset_done:
    ret

routine memcmp
routine bcmp
    xor ecx, ecx
.Lcompare_words:
    lea r8, [rcx + 8]
    cmp r8, rdx
    ja .Lcompare_bytes
    mov rax, [rdi + rcx]
    cmp rax, [rsi + rcx]
    jne .Lcompare_bytes
    mov rcx, r8
    jmp .Lcompare_words
.Lcompare_bytes:
    xor eax, eax
    cmp rcx, rdx
    je .Lcompare_done
    movzx eax, byte ptr [rdi + rcx]
    movzx r8d, byte ptr [rsi + rcx]
    inc rcx
    sub eax, r8d
    jz .Lcompare_bytes
.Lcompare_done:
    ret

routine strlen
    mov rax, -1
.Lstrlen_next:
    inc rax
    cmp byte ptr [rdi + rax], 0
    jne .Lstrlen_next
    ret

# Panics abort, so nothing unwinds.
routine rust_eh_personality
routine _Unwind_Resume
    ud2
