"""ONNX Runtime's errors, enumerations and options."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn


class _Error(Exception):
    code: str

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.code} : {super().__str__()}"


class Fail(_Error):
    code = "1 : FAIL"


class InvalidArgument(_Error):
    code = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Error):
    code = "3 : NO_SUCHFILE"


class NoModel(_Error):
    code = "4 : NO_MODEL"


class EngineError(_Error):
    code = "5 : ENGINE_ERROR"


class RuntimeException(_Error):
    code = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_Error):
    code = "7 : INVALID_PROTOBUF"


class NotImplemented(_Error):
    code = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Error):
    code = "10 : INVALID_GRAPH"


class EPFail(_Error):
    code = "11 : EP_FAIL"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """The first four count. The others tune ONNX Runtime's internals, and change no result."""

    intra_op_num_threads: int = 0
    # ORT_DISABLE_ALL asks for the graph as it is written, which is math="strict".
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    entries: dict[str, str] = field(default_factory=dict)
    free_dimensions: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, Any] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self.entries:
            raise RuntimeError(f"SessionOptions does not have configuration with key: {key}")
        return self.entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self.free_dimensions[name] = value

    def add_initializer(self, name: str, value: Any) -> None:
        self.initializers[name] = value.numpy()

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise NotImplemented(f"{path}: Faltung cannot load ONNX Runtime's custom operators")  # noqa: F901


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self.entries[key]


class NodeArg:
    """An input or an output. A size is a number, a name, or None."""

    def __init__(self, name: str, type: str, shape: list[int | str | None]) -> None:
        self.name, self.type, self._shape = name, type, shape

    @property
    def shape(self) -> list[int | str | None]:
        """A copy, since programs write their own sizes into it."""
        return self._shape.copy()

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]
