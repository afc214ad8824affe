/* Code and constants fill one large page and data the next, which is how boot.s maps them. */
KERNEL_BASE = 0xffffffff80000000;
ENTRY(pvh_entry_physical)

PHDRS {
    text PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
    note PT_NOTE;
}

SECTIONS {
    . = KERNEL_BASE + 2M;
    .text : AT(2M) { KEEP(*(.text.uefi)) KEEP(*(.text.boot)) *(.text .text.*) } :text
    .note : { KEEP(*(.note.pvh)) } :text :note
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) } :text
    .got : { *(.got .got.*) } :text
    ASSERT(. <= KERNEL_BASE + 4M, "the code outgrew its page")

    . = KERNEL_BASE + 4M;
    .data : AT(4M) { *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) } :data
    kernel_end = .;
    ASSERT(. <= KERNEL_BASE + 6M, "the data outgrew its page")

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.*) }
}

pvh_entry_physical = pvh_entry - KERNEL_BASE;
