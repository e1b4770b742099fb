// A fault writes its message and jumps straight back to `catch_faults`, leaving the fibers where they are.
#include "fault.h"

#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/ucontext.h>

#include <cstdarg>
#include <cstdio>

namespace emulator {
namespace {

constexpr int kFatalSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
constexpr size_t kSignalStackBytes = 256 * 1024;

char message[4096];
sigjmp_buf escape;
pthread_t launcher;
const char* kernel_library;
struct sigaction outer_actions[NSIG];
stack_t outer_signal_stack;
bool has_handlers;

// The last resort, for what no check caught beforehand.
void on_signal(int number, siginfo_t* details, void*) {
  if (!pthread_equal(pthread_self(), launcher)) {
    // Another thread of the process crashed. It will retry the instruction, and meet the usual handler.
    sigaction(number, &outer_actions[number], nullptr);
    return;
  }
  if (running == nullptr) fail("the emulator's own state was overwritten; check=True finds bad stores");
  const char* deed = "accessed memory that is unmapped, read-only or misaligned";
  if (number == SIGFPE) deed = "divided an integer by zero, or the lowest integer by -1";
  if (number == SIGILL || number == SIGTRAP) deed = "ran into undefined behaviour, such as a missing return";
  if (running->fiber->guards(details->si_addr)) deed = "overflowed its stack";
  fail("crash: %s, %s %s%s", name_of_block().chars, name_of(*running).chars, deed,
       launch.check ? "" : "; check=True may say where");
}

uintptr_t instruction_of(const ucontext_t& context) {
#if defined(__APPLE__) && defined(__aarch64__)
  return context.uc_mcontext->__ss.__pc;
#elif defined(__APPLE__)
  return context.uc_mcontext->__ss.__rip;
#elif defined(__aarch64__)
  return context.uc_mcontext.pc;
#else
  return context.uc_mcontext.gregs[REG_RIP];
#endif
}

// Leaving just anywhere could abandon a lock inside malloc. A checked kernel stops itself at its next basic
// block, and can then name the line. Failing that, it is safe to leave from the kernel's own code.
void on_interrupt(int number, siginfo_t*, void* context) {
  if (!pthread_equal(pthread_self(), launcher)) return void(pthread_kill(launcher, number));
  const bool was_ignored = interrupted.exchange(true);
  // A library's code lies between its start and its data.
  const uintptr_t instruction = instruction_of(*static_cast<ucontext_t*>(context));
  const bool is_in_kernel =
      instruction >= uintptr_t(kernel_library) && instruction < uintptr_t(launch.module);
  if (is_in_kernel && (was_ignored || !launch.check)) {
    fail("interrupted: %s was still running", name_of_block().chars);
  }
}

void install_handlers() {
  // The handler needs a stack of its own, as the fault may be that a fiber's is full.
  static char signal_stack[kSignalStackBytes];
  stack_t stack = {};
  stack.ss_sp = signal_stack;
  stack.ss_size = kSignalStackBytes;
  sigaltstack(&stack, &outer_signal_stack);
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int number : kFatalSignals) sigaction(number, &action, &outer_actions[number]);
  has_handlers = true;
  interrupted = false;
  if (!launch.interruptible) return;
  action.sa_sigaction = on_interrupt;
  sigaction(SIGINT, &action, &outer_actions[SIGINT]);
}

void restore_signal_stack() {
  // macOS wants a plausible size even for a stack that it is told to disable.
  if (outer_signal_stack.ss_flags & SS_DISABLE) outer_signal_stack.ss_size = kSignalStackBytes;
  sigaltstack(&outer_signal_stack, nullptr);
}

}  // namespace

const char* library_holding(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? static_cast<const char*>(info.dli_fbase) : nullptr;
}

const char* catch_faults(void (*body)()) {
  launcher = pthread_self();
  kernel_library = library_holding(launch.module);
  message[0] = '\0';
  install_handlers();
  if (sigsetjmp(escape, /*savemask=*/1) == 0) body();
  restore_handlers();
  restore_signal_stack();
  return message[0] != '\0' ? message : nullptr;
}

void restore_handlers() {
  if (!has_handlers) return;
  if (launch.interruptible) sigaction(SIGINT, &outer_actions[SIGINT], nullptr);
  for (int number : kFatalSignals) sigaction(number, &outer_actions[number], nullptr);
  has_handlers = false;
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  siglongjmp(escape, 1);
}

Text here(const Text& deed) {
  return text("%s, %s %s%s", name_of_block().chars, name_of(*running).chars, deed.chars,
              at(trace_of(*running)).chars);
}

void fail_here(const char* kind, const Text& deed) { fail("%s: %s", kind, here(deed).chars); }

Text text(const char* format, ...) {
  Text result;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(result.chars, sizeof result.chars, format, arguments);
  va_end(arguments);
  return result;
}

Trace trace_of(const Thread& thread) {
  Trace trace = {};
  uint32_t* next = trace.calls;
  for_each_call(thread, [&](const char* call) { *next++ = call - 1 - kernel_library; });
  return trace;
}

Text name_of(const Thread& thread) {
  return text("thread (%u, %u, %u)", thread.index.x, thread.index.y, thread.index.z);
}

Text name_of_block(uint64_t number) {
  const uint3& grid = launch.grid;
  return text("block (%u, %u, %u)", unsigned(number % grid.x), unsigned(number / grid.x % grid.y),
              unsigned(number / grid.x / grid.y));
}

Text at(const Trace& trace) {
  Text offsets = {};
  for (uint32_t call : trace.calls) {
    if (call != 0 && launch.check) offsets = text("%s %#x", offsets.chars, call);
  }
  return text("<trace%s>", offsets.chars);
}

EMULATOR_EXPORT bool emulator_was_interrupted() { return interrupted; }

EMULATOR_EXPORT void emulator_trap(const char* reason) {
  REMEMBER_CALLER();
  fail_here("trap", text("stopped because %s", reason));
}

}  // namespace emulator
