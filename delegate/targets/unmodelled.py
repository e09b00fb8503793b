"""The arithmetic of hardware whose values cannot be checked on a PC."""

from tfemu.delegate.arithmetic import Arithmetic

_NO_MODEL = "there is no model of this hardware's arithmetic, so the values are the reference's"


def unmodelled(name: str, *remarks: str) -> Arithmetic:
    return Arithmetic(name, "; ".join((_NO_MODEL, *remarks)), lambda arithmetic, operation: None)
