// Changing fibers is a function call that returns on another stack. The caller has already saved every
// register that a call may destroy, so the switch pushes the rest, swaps the stack pointer and pops.
#include "fiber.h"

#include <sys/mman.h>

#include <cstring>

// The assembler name is spelled out because macOS would otherwise put an underscore before it.
extern "C" __attribute__((visibility("hidden"))) void switch_stacks(void** save,
                                                                    void* load) asm("emulator_switch_stacks");

#if defined(__APPLE__)
#define BEGIN_SWITCH ".text\n.p2align 4\n.private_extern emulator_switch_stacks\nemulator_switch_stacks:\n"
#define END_SWITCH ""
#else
#define BEGIN_SWITCH                                                \
  ".pushsection .text\n.p2align 4\n.globl emulator_switch_stacks\n" \
  ".hidden emulator_switch_stacks\n.type emulator_switch_stacks, %function\nemulator_switch_stacks:\n"
#define END_SWITCH ".popsection\n"
#endif

// A new stack starts as if it had been switched away from: kSavedWords zeros, but for the return address.
#if defined(__x86_64__)
// Six registers, the return address, and a word that aligns the stack as a call would.
constexpr int kSavedWords = 8, kReturnWord = 6;
asm(BEGIN_SWITCH R"(
    pushq %rbp
    pushq %rbx
    pushq %r12
    pushq %r13
    pushq %r14
    pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15
    popq %r14
    popq %r13
    popq %r12
    popq %rbx
    popq %rbp
    ret
)" END_SWITCH);
#elif defined(__aarch64__)
// x19 to x30, the last of which is the return address, then d8 to d15.
constexpr int kSavedWords = 20, kReturnWord = 11;
asm(BEGIN_SWITCH R"(
    sub sp, sp, #160
    stp x19, x20, [sp, #0]
    stp x21, x22, [sp, #16]
    stp x23, x24, [sp, #32]
    stp x25, x26, [sp, #48]
    stp x27, x28, [sp, #64]
    stp x29, x30, [sp, #80]
    stp d8, d9, [sp, #96]
    stp d10, d11, [sp, #112]
    stp d12, d13, [sp, #128]
    stp d14, d15, [sp, #144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp, #0]
    ldp x21, x22, [sp, #16]
    ldp x23, x24, [sp, #32]
    ldp x25, x26, [sp, #48]
    ldp x27, x28, [sp, #64]
    ldp x29, x30, [sp, #80]
    ldp d8, d9, [sp, #96]
    ldp d10, d11, [sp, #112]
    ldp d12, d13, [sp, #128]
    ldp d14, d15, [sp, #144]
    add sp, sp, #160
    ret
)" END_SWITCH);
#else
#error "the emulator runs on x86-64 and 64-bit Arm only"
#endif

namespace emulator {
namespace {

// Twice the local memory that CUDA allows a thread. Only the pages that are touched cost anything.
constexpr size_t kStackBytes = 1024 * 1024;
constexpr size_t kGuardBytes = 256 * 1024;
// Stacks that all began at the same offset in a page would compete for the same few cache sets.
constexpr size_t kStaggerBytes = 320, kStaggerSteps = 64;

Fiber* free_fibers = nullptr;

}  // namespace

Fiber* Fiber::create() {
  static size_t created = 0;
  // The guard below stops an overflow, and the one above an index that runs off a local array.
  void* pages =
      mmap(nullptr, kStackBytes + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  char* bottom = static_cast<char*>(pages) + kGuardBytes;
  if (mprotect(bottom, kStackBytes, PROT_READ | PROT_WRITE) != 0) return nullptr;
  Fiber* fiber = new Fiber();
  fiber->bottom_ = bottom;
  fiber->top_ = fiber->bottom_ + kStackBytes - created++ % kStaggerSteps * kStaggerBytes;
  return fiber;
}

// The pool is a stack, so a kernel whose threads never wait runs them all on one warm fiber.
Fiber* Fiber::take(void (*body)()) {
  Fiber* fiber = free_fibers != nullptr ? free_fibers : create();
  if (fiber == nullptr) return nullptr;
  free_fibers = fiber->next_free_;
  void** saved = reinterpret_cast<void**>(fiber->top_) - kSavedWords;
  memset(saved, 0, kSavedWords * sizeof(void*));
  saved[kReturnWord] = reinterpret_cast<void*>(body);
  fiber->stack_pointer_ = saved;
  return fiber;
}

void Fiber::give_back() {
  next_free_ = free_fibers;
  free_fibers = this;
}

void Fiber::abandon_pool() { free_fibers = nullptr; }

void Fiber::resume() { switch_stacks(&resumer_stack_pointer_, stack_pointer_); }

void Fiber::suspend() { switch_stacks(&stack_pointer_, resumer_stack_pointer_); }

bool Fiber::guards(const void* address) const {
  return address < bottom_ && address >= bottom_ - kGuardBytes;
}

}  // namespace emulator
