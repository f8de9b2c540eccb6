#include "inspection.h"

#include <cxxabi.h>
#include <kiln/nn/exported.h>

#include <cctype>
#include <cstdlib>
#include <typeinfo>

namespace kiln::nn {
namespace {

thread_local CallObserver* observer = nullptr;

}  // namespace

std::string type_name(const Module& module) {
  if (const auto* part = dynamic_cast<const ExportedPart*>(&module)) return part->python_type();
  const char* mangled = typeid(module).name();
  const std::unique_ptr<char, void (*)(void*)> full(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name = full ? full.get() : mangled;
  const bool is_ours = name.starts_with("kiln::nn::");
  if (const size_t scope = name.rfind("::", name.find('<')); scope != std::string::npos) name.erase(0, scope + 2);
  const size_t bracket = name.find('<');
  const bool has_rank = is_ours && bracket != std::string::npos && std::isdigit(name[bracket + 1]) != 0;
  return has_rank ? name.substr(0, bracket) + name[bracket + 1] + "d" : name;
}

CallObserver::CallObserver(See see) : see_(see), outer_(std::exchange(observer, this)) {}
CallObserver::~CallObserver() { observer = outer_; }

void CallObserver::notify(const Module& module, const Tensor& output) {
  if (observer != nullptr) observer->see_(module, output);
}

}  // namespace kiln::nn
