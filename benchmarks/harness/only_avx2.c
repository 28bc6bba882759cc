// Preloaded into a process on x86-64 Linux, this hides every instruction set above AVX2 from it.
// Most runtimes have no setting for that. Linux can make CPUID fault, and the handler answers.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define FEATURES_LEAF 7
// In the first part of that leaf: AVX-512 in all three registers, GFNI, VAES, VPCLMULQDQ and AMX.
#define HIDDEN_IN_EBX 0xdc230000U
#define HIDDEN_IN_ECX 0x00005f42U
#define HIDDEN_IN_EDX 0x03c0010cU

static long allow_cpuid(long is_allowed) {
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_allowed);
}

static void answer(int number, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (fault->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2) != 0) {
        signal(number, SIG_DFL); // A real crash, which now happens again.
        return;
    }
    unsigned leaf = (unsigned)registers[REG_RAX];
    unsigned part = (unsigned)registers[REG_RCX];
    unsigned a, b, c, d;
    allow_cpuid(1);
    __asm__ volatile("cpuid"
                     : "=a"(a), "=b"(b), "=c"(c), "=d"(d)
                     : "a"(leaf), "c"(part)
                     : "memory");
    allow_cpuid(0);
    if (leaf == FEATURES_LEAF && part == 0) {
        b &= ~HIDDEN_IN_EBX;
        c &= ~HIDDEN_IN_ECX;
        d &= ~HIDDEN_IN_EDX;
    } else if (leaf == FEATURES_LEAF) { // AVX-VNNI, bfloat16, AVX10 and later ones.
        a = b = c = d = 0;
    }
    registers[REG_RAX] = a;
    registers[REG_RBX] = b;
    registers[REG_RCX] = c;
    registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) != 0 || allow_cpuid(0) != 0) {
        perror("This CPU or kernel cannot hide instruction sets");
        _exit(1);
    }
}
