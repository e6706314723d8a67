// Faltung's whole public API.
#pragma once

#include <faltung/array.h>
#include <faltung/checkpoint.h>
#include <faltung/conv.h>
#include <faltung/dlpack.h>
#include <faltung/elementwise.h>
#include <faltung/error.h>
#include <faltung/expr.h>
#include <faltung/function.h>
#include <faltung/grad.h>
#include <faltung/group.h>
#include <faltung/interrupt.h>
#include <faltung/io.h>
#include <faltung/losses.h>
#include <faltung/model.h>
#include <faltung/network.h>
#include <faltung/nn.h>
#include <faltung/optim.h>
#include <faltung/print.h>
#include <faltung/random.h>
#include <faltung/selftest.h>
#include <faltung/tensor.h>
#include <faltung/verify.h>
#include <faltung/warning.h>
