"""The integer graph -> C."""

from lowbit_bench.codegen.isa import ISAS, Isa
from lowbit_bench.codegen.program import Program, generate

__all__ = ["ISAS", "Isa", "Program", "generate"]
