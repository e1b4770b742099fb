#include "variables.h"

#include <map>

#include "global_races.h"

namespace emulator {
namespace {

std::map<const Module*, std::vector<Variable*>> variables_of_module;

}  // namespace

void open_variables() { variables = &variables_of_module[launch.module]; }

void check_variable_access(const Access& access, const Variable& variable) {
  const size_t end = access.address - variable.begin + access.bytes;
  if (end > variable.bytes) fail_here("out-of-bounds access", describe(access));
  if (!variable.is_constant) return check_global_access(access);
  if (access.kind != Kind::kRead) fail_here("write to a __constant__ variable", describe(access));
  if (end <= variable.bytes_set) return;
  const Text reason = variable.bytes_set == 0
                          ? text("nothing has set it: call set_constant(\"%s\", array) first", variable.name)
                          : text("set_constant filled only the first %zu", variable.bytes_set);
  fail_here("read of an unset constant", text("%s, but %s", describe(access).chars, reason.chars));
}

EMULATOR_EXPORT void emulator_declare_variable(const Module* module, Variable* variable) {
  variables_of_module[module].push_back(variable);
}

// For Python. Null after the last one.
EMULATOR_EXPORT Variable* emulator_variable(const Module* module, size_t index) {
  const std::vector<Variable*>& all = variables_of_module[module];
  return index < all.size() ? all[index] : nullptr;
}

}  // namespace emulator
