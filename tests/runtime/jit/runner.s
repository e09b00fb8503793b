// An AArch64 Linux program that runs one schedule between guard pages, and then writes each block of
// its memory and the driver's status to standard output. qemu.py appends the data.

        .set WRITE, 64
        .set EXIT_GROUP, 94
        .set SCHED_YIELD, 124
        .set CLONE, 220
        .set MPROTECT, 226
        .set AS_A_THREAD, 0x50f00       // CLONE_VM, FS, FILES, SIGHAND, THREAD and SYSVSEM
        .set STACK_BYTES, 1 << 18

        .macro system number
        mov x8, \number
        svc 0
        .endm

        .macro fence
        ldr x1, =PAGE
        mov x2, 0
        system MPROTECT
        cbnz x0, exit
        .endm

        .text
        .globl _start
_start: ldr x19, =blocks
protect:
        ldp x20, x21, [x19], 16
        cbz x20, start_helpers
        ldr x0, =PAGE
        sub x0, x20, x0
        fence
        add x0, x20, x21
        fence
        b protect

start_helpers:
        ldr x19, =THREADS
1:      subs x19, x19, 1
        b.eq lead
        mov x1, sp
        sub sp, sp, STACK_BYTES
        ldr x0, =AS_A_THREAD
        system CLONE
        cbnz x0, 1b
        mov x1, x19
        ldr x3, =board
        ldr x4, drivers + 8
        blr x4

lead:   ldr x0, =schedule
        mov x2, 0
        ldr x3, =board
        ldr x4, drivers
        blr x4
        str x0, [sp, -16]!

        ldr x19, =blocks
report: ldp x1, x2, [x19], 16
        cbz x1, 1f
        mov x0, 1
        system WRITE
        b report
1:      mov x0, 1
        mov x1, sp
        mov x2, 8
        system WRITE
        mov x0, 0
exit:   system EXIT_GROUP

give_way:
        system SCHED_YIELD
        ret
