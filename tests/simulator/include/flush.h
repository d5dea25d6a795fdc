// CuPy compiles with -ftz=true, which flushes float32 subnormals and leaves float64 alone. x86 has
// one switch for both, so assembler macros turn it on around each single-precision instruction.
#pragma once

asm(R"(
.pushsection .rodata
.balign 4
sim_flushing: .long 0x9fc0
sim_exact: .long 0x1f80
.popsection
.irp name, addss, subss, mulss, divss, sqrtss, minss, maxss, comiss, ucomiss, cvtss2sd, cvtsd2ss, cmpeqss, cmpneqss, cmpltss, cmpless, cmpnltss, cmpnless
.macro \name operands:vararg
ldmxcsr sim_flushing(%rip)
{disp32} \name \operands
ldmxcsr sim_exact(%rip)
.endm
.endr
)");
