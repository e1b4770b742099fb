// A fiber is a function with a stack of its own, which can stop in the middle and carry on later.
#pragma once

#include <cstddef>

namespace emulator {

class Fiber {
 public:
  // Takes a fiber from the pool. Its first `resume` calls `body`, which must end by suspending.
  // Returns null if there is no memory for another stack.
  static Fiber* take(void (*body)());
  void give_back();
  static void abandon_pool();

  // Runs the fiber until it calls `suspend`.
  void resume();
  void suspend();

  bool holds(const void* address, size_t bytes) const {
    const char* begin = static_cast<const char*>(address);
    return begin >= bottom_ && begin <= top_ && bytes <= size_t(top_ - begin);
  }
  // Whether `address` is in the forbidden pages into which the stack overflows.
  bool guards(const void* address) const;

 private:
  static Fiber* create();

  char *bottom_, *top_;
  void *stack_pointer_, *resumer_stack_pointer_;
  Fiber* next_free_;
};

}  // namespace emulator
