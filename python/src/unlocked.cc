#include "unlocked.h"

#include <pthread.h>
#include <unistd.h>

#include "runtime/float_mode.h"

namespace faltung::python {
namespace {

unsigned long main_thread = 0;

}  // namespace

void find_main_thread() {
  const nb::object thread = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<unsigned long>(thread.attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
}

Unlocked::Unlocked()
    : scope_(PyThread_get_thread_ident() != main_thread ? std::function<bool()>() : [this] {
        handle_signals();
        return false;
      }),
      state_(PyEval_SaveThread()) {}

Unlocked::~Unlocked() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python is exiting, and ends this daemon thread by unwinding it, which nanobind would turn
    // into an abort. From 3.14 on, Python itself makes such a thread wait.
    while (true) pause();
  }
}

void Unlocked::handle_signals() {
  // Taking the GIL from a busy thread costs 5 ms, so a short call never does it.
  constexpr std::chrono::milliseconds kInterval(100);
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look_) return;
  const bool is_first = next_look_ == std::chrono::steady_clock::time_point();
  next_look_ = now + kInterval;
  if (is_first) return;
  const FloatMode mode;
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace faltung::python
