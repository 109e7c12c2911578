"""Concrete's client and server files, with an example that uses them. No key is ever written."""

import json
from pathlib import Path

import numpy as np

from lowbit_bench.graph import Graph
from lowbit_bench.targets.base import Target
from lowbit_bench.targets.fhe import FHE, client, environment
from lowbit_bench.targets.fhe.child import Child, local_python
from lowbit_bench.targets.fhe.runs import PATIENCE_S, compile_circuit

_EXAMPLE = '''\
"""Plays both sides of an encrypted inference: python example.py [RAW_SAMPLES.npy]"""

import json
import sys
from pathlib import Path

import numpy as np
from client import clear
from concrete import fhe

here = Path(__file__).parent

# The client makes the keys, and sends only the evaluation keys.
model = json.loads((here / "client/model.json").read_text())
client = fhe.Client.load(here / "client/client.zip")
client.keygen()
sent_keys = client.evaluation_keys.serialize()

# The server holds the weights, and sees nothing but ciphertexts.
server = fhe.Server.load(here / "server/server.zip")
evaluation_keys = fhe.EvaluationKeys.deserialize(sent_keys)

samples = np.load(sys.argv[1]) if sys.argv[1:] else np.zeros((1, *model["shape"]), model["dtype"])
for sample in samples:
    question = client.encrypt(clear.encode(model, sample)).serialize()
    result = server.run(fhe.Value.deserialize(question), evaluation_keys=evaluation_keys)
    answer = result.serialize()
    scores = clear.decode(model, client.decrypt(fhe.Value.deserialize(answer)))
    print(json.dumps({"class": scores.argmax(0).tolist(), "scores": scores.tolist()}))
'''

_README = """\
# An encrypted model

With Python 3.10 to 3.12:

    pip install -r requirements.txt
    python example.py [RAW_SAMPLES.npy]

| Folder | Goes to | Holds |
|---|---|---|
| `client/` | the data's owner | key parameters, input quantiser, the scores' scales, class names |
| `server/` | whoever runs the model | the circuit, with the weights |

There are no keys here: each client makes its own.

{exactness}

Concrete is Zama's. It is free for development, research, prototyping and experiments. Commercial
use needs Zama's patent licence.
"""


def write(graph: Graph, folder: Path, x: np.ndarray, target: Target | None = None) -> None:
    """`target` has the options that were measured, and `x` the raw validation samples."""
    options = target if isinstance(target, FHE) else FHE()
    options.show(x)
    circuit = options.circuit(graph)
    model = {
        "shape": graph.input_shape,
        "dtype": graph.input_dtype.name,
        "output_shape": graph.output_shape,
        "classes": graph.classes,
        "encoding": circuit.encoding,
        "decoding": circuit.decoding,
    }
    with Child(local_python()) as compiler:
        compile_circuit(compiler, circuit, options.p_error)
        for side in ("client", "server"):
            (folder / side).mkdir(parents=True, exist_ok=True)
            _, archive = compiler.ask("archive", PATIENCE_S, side=side)
            (folder / side / f"{side}.zip").write_bytes(archive)
    texts = {
        "client/model.json": json.dumps(model) + "\n",
        "client/clear.py": Path(client.__file__).read_text(),
        "example.py": _EXAMPLE,
        "requirements.txt": "\n".join(environment.REQUIREMENTS) + "\n",
        "README.md": _README.format(exactness=_exactness(options)),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)


def _exactness(options: FHE) -> str:
    lines = [f"Each look-up errs with a probability of at most {options.p_error:.2g}."]
    if options.sampled_ranges:
        lines.append("**Ranges were sampled: an unusual input can get a wrong answer in silence.**")
    else:
        lines.append("Ranges are proven: no valid input can overflow a sum.")
    if options.rounding_bits:
        how = "approximately" if options.approximate else "exactly"
        lines.append(f"Sums are rounded {how} to {options.rounding_bits} bits.")
    return "\n".join(lines)
