"""InferenceSession, and the providers that it chooses among."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import faltung as ft

from ._values import IOBinding, OrtValue, type_name
from .capi import onnxruntime_pybind11_state as ort

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Provider = str | tuple[str, Mapping[str, Any]]
Feed = Mapping[str, Any]


def get_available_providers() -> list[str]:
    has_cuda = any(device.name.startswith("cuda") for device in ft.devices())
    return [CUDA, CPU] if has_cuda else [CPU]


def _load(source: str | bytes | os.PathLike[str]) -> ft.Model:
    if not isinstance(source, str | bytes | os.PathLike):
        raise TypeError(f"Unable to load from type '{type(source)}'")
    try:
        return ft.load_bytes(source) if isinstance(source, bytes) else ft.load(source)
    except ft.Error as error:
        if not isinstance(source, bytes) and not Path(source).exists():
            raise ort.NoSuchFile(error) from None
        causes = "not an ONNX model", "is empty", "Git LFS"
        is_no_model = any(cause in str(error) for cause in causes)
        raise (ort.InvalidProtobuf if is_no_model else ort.InvalidGraph)(error) from None


class InferenceSession:
    """A compiled model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: ort.SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._as_declared = _load(path_or_bytes)
        self._model = self._as_declared.with_unrelated_sizes()
        is_bytes = isinstance(path_or_bytes, bytes)
        self._model_path = None if is_bytes else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if is_bytes else None
        self._sess_options = options = sess_options or ort.SessionOptions()
        if options.enable_profiling:
            raise ort.NotImplemented(
                "Faltung writes no such profile; use `faltung bench --profile`"
            )
        for name, value in options.initializers.items():
            if name not in self._model.parameters:
                raise ort.InvalidArgument(f"add_initializer: the model has no weight named {name}")
            self._model.parameters[name].value = value
        if options.optimized_model_filepath:
            self._model.save(options.optimized_model_filepath)

        self._inputs_meta = [self._describe(x) for x in self._model.inputs]
        self._overridable_initializers = [self._describe(x) for x in self._model.optional_inputs]
        # With each, its element type and whether its rank is declared.
        self._accepted = {
            x.name: (self._describe(x), x.dtype, x.shape is not None)
            for x in (*self._model.inputs, *self._model.optional_inputs)
        }
        self._positions = {y.name: i for i, y in enumerate(self._model.outputs)}
        InferenceSession.set_providers(self, providers, provider_options)

    def _describe(self, value: ft.Model.Value) -> ort.NodeArg:
        fixed = self._sess_options.free_dimensions
        shape: list[int | str | None] = [
            size if isinstance(size, int) else fixed.get(name, name or None)
            for size, name in zip(
                value.shape or (), self._model.axis_names(value.name), strict=True
            )
        ]
        return ort.NodeArg(value.name, self._model.type_of(value.name), shape)

    @cached_property
    def _outputs_meta(self) -> list[ort.NodeArg]:
        """As declared, but with the sizes that follow from those of the inputs."""
        model, declared = self._as_declared, list(map(self._describe, self._model.outputs))
        if any(x.shape is None for x in model.inputs):
            return declared
        try:
            results = model(*(ft.input(x.name, x.shape or (), x.dtype) for x in model.inputs))
        except ft.Error:  # the graph depends on sizes or data
            return declared
        names = {size for x in self._inputs_meta for size in x.shape}
        merged = []
        for y, result in zip(declared, results, strict=True):
            given = y.shape if len(y.shape) == result.ndim else [None] * result.ndim
            shape = [
                size
                if isinstance(size, int)
                else own or (str(size) if str(size) in names else None)
                for size, own in zip(result.shape, given, strict=True)
            ]
            merged.append(ort.NodeArg(y.name, y.type, shape))
        return merged

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """The first of them that this machine has runs the model. The CPU always comes last."""
        given = [providers] if isinstance(providers, str) else list(providers or [])
        if given and provider_options and len(provider_options) != len(given):
            raise ValueError("'providers' and 'provider_options' should be the same length.")
        chosen: dict[str, dict[str, Any]] = {}
        for i, each in enumerate(given):
            name, settings = (each, {}) if isinstance(each, str) else each
            if name == CPU or name in get_available_providers():
                chosen.setdefault(
                    name, dict((provider_options[i] if provider_options else settings) or {})
                )
            else:
                message = f"Specified provider '{name}' is not in available provider names."
                warnings.warn(message, stacklevel=3)
        chosen.setdefault(CPU, {})
        first, settings = next(iter(chosen.items()))
        options = self._sess_options
        as_written = options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        as_written |= options.entries.get("session.disable_quant_qdq") == "1"
        try:
            self._function = self._model.compile(
                device="cpu" if first == CPU else f"cuda:{settings.get('device_id', 0)}",
                threads=max(options.intra_op_num_threads, 0) or None,
                math="strict" if as_written else "default",
            )
        except ft.Error as error:
            raise ort.EPFail(error) from None
        self._provider_options = {first: settings} | {CPU: chosen[CPU]}
        self._providers = list(self._provider_options)

    def _checked(self, name: str, value: Any) -> Any:
        if name not in self._accepted:
            raise ort.InvalidArgument(f"Invalid input name: {name}")
        declared, dtype, has_rank = self._accepted[name]
        if isinstance(value, OrtValue):
            value = value.numpy()
        if value is None and declared.type.startswith("optional"):
            return None
        if "seq" in declared.type:
            return value
        if isinstance(value, list):
            value = np.array(value, dtype)
        if not isinstance(value, np.ndarray | np.generic):
            raise RuntimeError(
                f"Input must be a list of dictionaries or a single numpy array for input '{name}'."
            )
        if value.dtype != dtype:
            raise ort.InvalidArgument(
                f"Unexpected input data type. Actual: ({type_name(value.dtype)}) , "
                f"expected: ({declared.type})"
            )
        if has_rank and not declared.shape and value.size == 1:
            return value.reshape(())
        if has_rank and value.ndim != len(declared.shape):
            raise ort.InvalidArgument(
                f"Invalid rank for input: {name} Got: {value.ndim} Expected: {len(declared.shape)}"
            )
        for axis, (size, wanted) in enumerate(zip(value.shape, declared.shape, strict=False)):
            if isinstance(wanted, int) and size != wanted:
                raise ort.InvalidArgument(
                    f"Got invalid dimensions for input: {name} for the following indices\n"
                    f" index: {axis} Got: {size} Expected: {wanted}"
                )
        return value

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: ort.RunOptions | None = None,
    ) -> list[Any]:
        missing = [
            x.name
            for x in self._inputs_meta
            if x.name not in input_feed and not x.type.startswith("optional")
        ]
        if missing:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(input_feed)})."
            )
        for name in output_names or ():
            if name not in self._positions:
                raise ort.InvalidArgument(f"Invalid output name:{name}")
        arguments = {
            name: self._checked(name, value)
            for name, value in input_feed.items()
            if value is not None or name in self._accepted
        }
        if run_options is not None and run_options.terminate:
            raise ort.Fail("Exiting due to terminate flag being set to true.")
        try:
            results: list[Any] = self._function(**arguments)
        except ft.Error as error:
            raise (ort.InvalidArgument if "out of range" in str(error) else ort.Fail)(
                error
            ) from None
        return (
            [results[self._positions[name]] for name in output_names] if output_names else results
        )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: ort.RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                results = InferenceSession.run(self, output_names, input_feed, run_options)
            except (ort.Fail, ort.InvalidArgument, ValueError, RuntimeError) as error:
                callback([], user_data, str(error))
            else:
                callback(results, user_data, "")

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Feed,
        run_options: ort.RunOptions | None = None,
    ) -> list[OrtValue]:
        results = InferenceSession.run(self, output_names, input_dict_ort_values, run_options)
        return list(map(OrtValue, results))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: ort.RunOptions | None = None
    ) -> None:
        if not iobinding.buffers:
            raise RuntimeError("At least one output should be requested.")
        names = list(iobinding.buffers)
        iobinding.deliver(InferenceSession.run(self, names, iobinding.inputs, run_options))

    def get_inputs(self) -> list[ort.NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[ort.NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[ort.NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ort.ModelMetadata:
        return self._model_meta

    @cached_property
    def _model_meta(self) -> ort.ModelMetadata:
        fields: dict[str, Any] = self._model.properties
        fields["version"] = int(fields["version"])
        return ort.ModelMetadata(**fields, custom_metadata_map=self._model.metadata)

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return self._provider_options

    def get_session_options(self) -> ort.SessionOptions:
        return self._sess_options

    def disable_fallback(self) -> None:
        """Faltung never falls back."""

    def enable_fallback(self) -> None:
        """Faltung never falls back: a device's failure is an error."""
