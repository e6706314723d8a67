#pragma once

#include "runtime/device.h"

namespace faltung {

/// The device, but each kernel runs on copies of its operands, result and scratch that lie between
/// zones of poison. One that writes to a zone or to an operand is an Error, and one that uses what
/// it reads from a zone gives a wrong result.
DevicePtr guarded(DevicePtr device);

}  // namespace faltung
