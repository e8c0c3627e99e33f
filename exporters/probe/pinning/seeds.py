"""Seeding what the script leaves unseeded, so that a restart draws the same split. It is bare, as `boot` is.

The first attempt takes its entropy from the system, as each generator would have. Later attempts get that entropy.
"""

import os
import sys

from .. import startup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ...protocol.pins import Seeds

_CHILD_VARIABLE = "TRAINMEDIC_ENTROPY"
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK")
_MOST_CALLS = 32

entropy = 0
is_inherited = False  # from the process that spawned this one
calls: "dict[str, int]" = {}
seeded: "set[str]" = set()  # the generators that the script has seeded itself
has_loaded = False  # its checkpoint, after which a script may rightly seed by its step
_earlier: "Seeds | None" = None
_seeders: "dict[str, Callable[[int], object]]" = {}
_is_training = False
_draws = {"numpy": 0, "child": 0}


def rank() -> str:
    return next(filter(None, map(startup.environment.get, _RANK_VARIABLES)), "")


def begin(earlier: "Seeds | None") -> None:
    global entropy, is_inherited, _earlier
    given, _earlier = os.environ.pop(_CHILD_VARIABLE, ""), earlier
    is_inherited = given.isdecimal()
    entropy = int(given) if is_inherited else earlier.entropy if earlier else _fresh()
    for name, seed in _seeders.items():
        seed(_derive(name))
    os.register_at_fork(after_in_child=_stop)


def _fresh() -> int:
    return int.from_bytes(os.urandom(8), "big")


def _derive(purpose: str) -> int:
    return int.from_bytes(__import__("_blake2").blake2b(f"{entropy} {purpose}".encode(), digest_size=8).digest(), "big")


def _next(purpose: str) -> int:
    _draws[purpose] += 1
    return _derive(f"{purpose} {_draws[purpose]}")


def _stop() -> None:
    global _is_training
    _is_training = True


def before_first_step(states: "dict[str, int]", is_resumed: bool) -> None:
    """A generator that stands where it did at the run's first step would deal the run's first batches again."""
    _stop()
    for name, seed in _seeders.items() if is_resumed and _earlier else ():
        if name not in seeded and _earlier and _earlier.states.get(name) == states.get(name):
            seed(_fresh())


def _adopt(name: str, seed: "Callable[[int], object]") -> None:
    _seeders[name] = seed
    if entropy:
        seed(_derive(name))


def _watch(owner: "Any", function: str, name: str) -> None:
    """A script may seed from the clock. A restart then gets the seed that the same line gave first."""
    original = getattr(owner, function)

    def seed(*args: "Any", **kwargs: "Any") -> "Any":
        if not _is_training:
            seeded.add(name)
            if len(args) == 1 and type(args[0]) is int and len(calls) < _MOST_CALLS and not has_loaded:
                args = (_as_first(name, args[0]),)
        return original(*args, **kwargs)

    seed.__module__, seed.__name__, seed.__qualname__, seed.__doc__ = (
        owner.__name__,
        function,
        function,
        original.__doc__,
    )
    vars(seed)["__wrapped__"] = original
    setattr(owner, function, seed)


def _as_first(name: str, value: int) -> int:
    caller: Any = sys._getframe(2)
    while (
        caller.f_back and "/torch/" in caller.f_code.co_filename
    ):  # the compiler wraps `manual_seed` once it is loaded
        caller = caller.f_back
    line = f"{name} {os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno} "
    key = line + str(sum(each.startswith(line) for each in calls))
    calls[key] = _earlier.calls.get(key, value) if _earlier else value
    return calls[key]


def of_python(random: "Any") -> None:
    _adopt("random", random.seed)
    _watch(random, "seed", "random")


def of_numpy(random: "Any") -> None:
    original = random.seed

    def seed(value: int) -> None:
        original(divmod(value, 1 << 32))
        random.random()  # `datasets` takes the state's next word for a seed, which is a constant before the first draw

    _adopt("numpy", seed)
    _watch(random, "seed", "numpy")
    if draw := getattr(random.bit_generator, "randbits", None):  # where `default_rng()` gets its entropy
        random.bit_generator.randbits = lambda bits: draw(bits) if _is_training or not entropy else _next("numpy")


def of_torch(torch: "Any") -> None:
    """Not the devices' generators: a seed that waits for CUDA to start would override a state that is restored."""
    _adopt("torch", torch.default_generator.manual_seed)
    _watch(torch.random, "manual_seed", "torch")
    torch.manual_seed = torch.random.manual_seed


def of_spawning(module: "Any") -> None:
    launch = module.Popen._launch

    def with_entropy(*args: "Any") -> None:
        if not _is_training:
            os.environ[_CHILD_VARIABLE] = str(_next("child"))
        try:
            launch(*args)
        finally:
            os.environ.pop(_CHILD_VARIABLE, None)

    module.Popen._launch = with_entropy


def run_import(run: "Callable[[Any], None]", module: "Any") -> None:
    """What a library draws as it is imported must not move our seed on, as a warm restart has imported it before."""
    random = sys.modules.get("random")
    state = random.getstate() if random and "random" in _seeders and "random" not in seeded else None
    run(module)
    if random and state and "random" not in seeded:
        random.setstate(state)
