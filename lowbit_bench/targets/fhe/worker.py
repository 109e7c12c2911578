"""The only code that touches Concrete. It runs in Concrete's environment, here or on a server,
and answers requests on stdin. It imports nothing of lowbit_bench outside this file.

One process plays the client, and keeps secret keys in its memory alone; another plays the server.
"""

import json
import os
import platform
import resource
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

Message = tuple[dict[str, Any], bytes]


def send(stream: IO[bytes], fields: dict[str, Any], data: bytes = b"") -> None:
    stream.write(json.dumps([fields, len(data)]).encode() + b"\n")
    stream.write(data)
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    fields, size = json.loads(line)
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return fields, data


class Worker:
    """Each public method is a request: it takes bytes and fields, and returns a Message."""

    def __init__(self, cores: int) -> None:
        usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        self.cores = min(cores or usable or 1, usable or 1)
        os.environ["OMP_NUM_THREADS"] = str(self.cores)
        from concrete import fhe

        self.fhe = fhe
        self.keys: dict[str, tuple[Any, float, int]] = {}  # the most recently used is last

    def describe(self, _: bytes) -> Message:
        if sys.platform == "linux":  # where getrusage would count the parent's memory too
            cpuinfo = Path("/proc/cpuinfo").read_text()
            peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        else:
            cpuinfo = f"Model: {platform.machine()}"
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return {
            "concrete": self.fhe.__version__,
            "platform": platform.platform(),
            "cpuinfo": cpuinfo,
            "cores": self.cores,
            "peak_memory_bytes": peak,
        }, b""

    def compile(self, mlir: bytes, p_error: float) -> Message:
        for earlier in Path().iterdir():  # Concrete leaves a folder for each circuit
            shutil.rmtree(earlier)
        security = self.fhe.compilation.configuration.SecurityLevel.SECURITY_128_BITS
        options = self.fhe.Configuration(
            p_error=p_error, security_level=security, compress_evaluation_keys=True
        )
        start = time.perf_counter()
        try:
            self.server = self.fhe.Server.create(mlir.decode(), options)
        except RuntimeError as error:
            if "NoParametersFound" not in str(error):
                raise
            return {"feasible": False}, b""
        seconds = time.perf_counter() - start
        (feedback,) = Path().glob("*/compilation_feedback.json")
        specs = self.server.client_specs.serialize()
        return {"feasible": True, "seconds": seconds, **json.loads(feedback.read_text())}, specs

    def archive(self, _: bytes, side: str) -> Message:
        """Concrete's file for one side of the circuit that was compiled last."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "archive.zip")
            if side == "server":
                self.server.save(path, via_mlir=True)  # so that it loads on any processor
            else:
                self.fhe.Client(self.server.client_specs).save(path)
            return {}, path.read_bytes()

    def generate_keys(self, specs: bytes, key_bytes: int, cache_bytes: int) -> Message:
        """Becomes this circuit's client, and returns the public evaluation keys."""
        self.client = self.fhe.Client(self.fhe.ClientSpecs.deserialize(specs))
        parameters = json.dumps(json.loads(specs)["keyset"])
        entry = self.keys.pop(parameters, None)
        reused = entry is not None
        while self.keys and key_bytes + sum(size for *_, size in self.keys.values()) > cache_bytes:
            del self.keys[next(iter(self.keys))]
        if entry is None:
            start = time.perf_counter()
            self.client.keygen()  # no seed: Concrete draws one from the system
            entry = (self.client.keys, time.perf_counter() - start, key_bytes)
        self.keys[parameters] = entry
        self.client.keys = entry[0]
        return {"seconds": entry[1], "reused": reused}, self.client.evaluation_keys.serialize()

    def encrypt(self, _: bytes, values: list[int]) -> Message:
        import numpy as np

        start = time.perf_counter()
        data = self.client.encrypt(np.array(values)).serialize()
        return {"seconds": time.perf_counter() - start}, data

    def decrypt(self, data: bytes) -> Message:
        start = time.perf_counter()
        values = self.client.decrypt(self.fhe.Value.deserialize(data)).tolist()
        return {"seconds": time.perf_counter() - start, "values": values}, b""

    def load_keys(self, data: bytes) -> Message:
        self.evaluation_keys = self.fhe.EvaluationKeys.deserialize(data)
        return {}, b""

    def evaluate(self, data: bytes) -> Message:
        value = self.fhe.Value.deserialize(data)
        start = time.perf_counter()
        result = self.server.run(value, evaluation_keys=self.evaluation_keys)
        return {"seconds": time.perf_counter() - start}, result.serialize()


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Concrete's native code prints
    worker = Worker(cores=int(sys.argv[1]))
    with tempfile.TemporaryDirectory(prefix="lowbit-fhe-") as tempfile.tempdir:
        os.chdir(tempfile.gettempdir())
        while True:
            try:
                fields, data = receive(sys.stdin.buffer)
            except EOFError:
                return
            signal.alarm(fields.pop("limit_s"))  # ends a hang, even if the caller has gone
            send(replies, *getattr(worker, fields.pop("request"))(data, **fields))
            signal.alarm(0)
            del data  # keys are large


if __name__ == "__main__":
    serve()
