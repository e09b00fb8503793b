"""Operators in which a compiler has left code for an accelerator."""

from typing import NamedTuple

from tfemu.parsers.model import Model, Operator


class Compiler(NamedTuple):
    hardware: str
    """As a report names it."""
    phrase: str


_NEUTRON = Compiler("neutron", "for NXP's Neutron NPU")
COMPILERS = {
    "ethos-u": Compiler("ethos-u", "by Vela for an Ethos-U NPU"),
    "edgetpu-custom-op": Compiler("edgetpu", "for the Edge TPU"),
    "NeutronGraph": _NEUTRON,
    "NeutronOp": _NEUTRON,
    "DISPATCH_OP": Compiler("litert-npu", "by a LiteRT plug-in for an NPU"),
}


def compiled_operators(model: Model) -> list[str]:
    """Return the names of the model's custom operators that hold compiled code."""
    names = (operator.custom_code for subgraph in model.subgraphs for operator in subgraph.operators)
    return [name for name in dict.fromkeys(names) if name in COMPILERS]


def compiled_for(operator: Operator) -> str | None:
    """If the operator holds code for an accelerator, return a sentence that says so."""
    if operator.custom_code not in COMPILERS:
        return None
    return (
        f"the model was compiled {COMPILERS[operator.custom_code].phrase}, and its {operator.custom_code} "
        "operator runs only on that hardware; use the model from before compilation"
    )
