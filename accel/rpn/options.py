"""The command line of `rpn`."""

import getopt
import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from accel.errors import AccelError, unknown

T = TypeVar("T")

FUNCTIONS = {
    "Sigmoid": "sigmoid",
    "Tanh": "bipolar_sigmoid",
    "Tanhfast": "softsign",
    "Relu": "relu",
    "Softplus": "softplus",
    "Softmax": "softmax",
}
COSTS = {"Sse": "mse", "Xntropy": "ce"}
PARAMETERS = {
    "BLM_RDCE": 5.0,
    "DW_FACTOR": 1.1618,
    "LMD_PTRN": 0.001,
    "MAX_STEP": 1000.0,
    "MIN_STEP": 1e-6,
    "NRM_MAX": 1.0,
    "NRM_MIN": -1.0,
}
SEPARATORS = r"\s,;="

HELP = f"""\
usage: rpn [options] [EPOCHS] < patterns      learn; each line has inputs, then targets
       rpn -r FILE [-u] [-d] < inputs         answer each line with a trained net

  EPOCHS        the most epochs in all or, with -b, for one descent (100000)
  -t A,B,...    layer sizes (1,1)
  -e X          target error (0.001)
  -l F, -o F    function of all neurons (Sigmoid); of the outputs:
                {", ".join(FUNCTIONS)}
  -c COST       Sse (default) or Xntropy
  -n MIN,MAX    range that inputs are scaled to (-1,+1); equal values for no scaling
  -m N          a trap is N x (number of weights) epochs without progress (2); 0 for none
  -b N          search for the best local minimum; any N uses the whole device
  -a            take starting weights from a finite, evenly spread set
  -g N,M        give neuron N a synapse from neuron M
  -G N,M        connect all neurons from N to M, both ways
  -p N[,M]      remove N's synapse from M, or all but its bias
  -P NAME=V,... set parameters, from NAME on:
                {", ".join(PARAMETERS)}
  -S CHARS      separators, as inside a regular expression's [] ({SEPARATORS})
  -s N          seed; 0 picks one (0)
  -f FILE       where to save (rpn.bin)
  -r FILE       run a saved net
  -u            round outputs; for words, print their numbers
  -d, -dd       show the settings; and the wiring
  --backend B   auto, cuda, opencl, native or cpu; also ACCEL_BACKEND
  --device N    which device of that backend
  -h            this help

Exit status: 0 done, 1 bad input or option, 3 did not converge.
"""


@dataclass
class Options:
    """What the command line says. `wiring` keeps -g, -G and -p in the order given."""

    epochs: int = 100_000
    sizes: list[int] = field(default_factory=lambda: [1, 1])
    target: float = 0.001
    function: str = "Sigmoid"
    output: str | None = None
    cost: str = "Sse"
    trail: int = 2
    best_minimum: bool = False
    lattice: bool = False
    wiring: list[tuple[str, list[int]]] = field(default_factory=list)
    parameters: dict[str, float] = field(default_factory=PARAMETERS.copy)
    separators: str = SEPARATORS
    seed: int = 0
    save_to: str = "rpn.bin"
    run: str | None = None
    round: bool = False
    debug: int = 0
    backend: str | None = None
    device: int | None = None
    help: bool = False


def splitter(separators: str) -> Callable[[str], list[str]]:
    """What cuts a line into its values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pattern = re.compile(f"[{separators}]")
    except re.error as error:
        raise AccelError(f"the separators {separators!r} are no character class: {error}") from None
    return lambda line: [value for value in map(str.strip, pattern.split(line)) if value]


def _number(text: str) -> float:
    try:
        if abs(number := float(text)) < 1e38:
            return number
    except ValueError:
        pass
    raise AccelError(f"{text!r} is not a number")


def _integer(text: str, minimum: int = 0) -> int:
    if not re.fullmatch(r"\+?\d{1,19}", text.strip()) or int(text) < minimum:
        raise AccelError(f"{text!r} is not a whole number of at least {minimum}")
    return int(text)


def _list(text: str, read: Callable[[str], T], minimum: int, maximum: float = math.inf) -> list[T]:
    values = [read(part) for part in text.split(",")]
    if not minimum <= len(values) <= maximum:
        count = (
            minimum if minimum == maximum else f"{minimum} or {'more' if maximum > 2 else maximum}"
        )
        raise AccelError(f"it takes {count} values, with commas between")
    return values


def _name(what: str, text: str, names: Sequence[str]) -> str:
    for name in names:
        if name.lower() == text.strip().lower():
            return name
    raise unknown(what, text, names)


def _parameters(text: str) -> dict[str, float]:
    name, *values = re.split("[=:]", text, maxsplit=1)
    names = list(PARAMETERS)
    following = names[names.index(_name("parameter", name, names)) :]
    if not values:
        raise AccelError(f"give a value, as in {following[0]}={PARAMETERS[following[0]]:g}")
    numbers = _list(values[0], _number, 1)
    if len(numbers) > len(following):
        raise AccelError(f"there are values only for {', '.join(following)}")
    return dict(zip(following, numbers, strict=False))


_FLAGS = {"-a": "lattice", "-u": "round", "-h": "help", "--help": "help"}
_VALUES: dict[str, tuple[str, Callable[[str], object]]] = {
    "EPOCHS": ("epochs", lambda text: _integer(text, 1)),
    "-t": ("sizes", lambda text: _list(text, lambda size: _integer(size, 1), 2)),
    "-e": ("target", _number),
    "-l": ("function", lambda text: _name("function", text, list(FUNCTIONS))),
    "-o": ("output", lambda text: _name("function", text, list(FUNCTIONS))),
    "-c": ("cost", lambda text: _name("cost", text, list(COSTS))),
    "-m": ("trail", _integer),
    "-b": ("best_minimum", lambda text: _integer(text) >= 0),
    "-S": ("separators", str),
    "-s": ("seed", _integer),
    "-f": ("save_to", str),
    "-r": ("run", str),
    "--backend": ("backend", str),
    "--device": ("device", _integer),
}


def _apply(options: Options, flag: str, text: str) -> None:
    if flag in _FLAGS:
        setattr(options, _FLAGS[flag], True)
    elif flag in _VALUES:
        setattr(options, _VALUES[flag][0], _VALUES[flag][1](text))
    elif flag == "-d":
        options.debug += 1
    elif flag == "-n":
        options.parameters["NRM_MIN"], options.parameters["NRM_MAX"] = _list(text, _number, 2, 2)
    elif flag == "-P":
        options.parameters |= _parameters(text)
    else:
        options.wiring.append((flag, _list(text, _integer, 1 if flag == "-p" else 2, 2)))


def parse(arguments: Sequence[str]) -> Options:
    """Short options bundle and take attached values."""
    try:
        pairs, rest = getopt.gnu_getopt(
            list(arguments), "t:e:l:o:c:n:m:b:ag:G:p:P:S:s:f:r:udh", ["backend=", "device=", "help"]
        )
    except getopt.GetoptError as error:
        raise AccelError(f"{error}; see `rpn -h`") from None
    if len(rest) > 1:
        raise AccelError(f"only EPOCHS comes without an option, not {rest[1]!r}; see `rpn -h`")
    options = Options()
    for flag, text in [*pairs, *(("EPOCHS", text) for text in rest)]:
        try:
            _apply(options, flag, text)
        except AccelError as error:
            raise AccelError(f"{flag} {text}: {error}") from None
    return options
