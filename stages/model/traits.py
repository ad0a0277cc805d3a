"""Classes of operators: those that compute no new number, and those whose result has a size that the data sets."""

from enum import Enum, auto


class Trait(Enum):
    RESHAPES = auto()
    """The result has all values of the first input, in the same order."""
    REARRANGES = auto()
    """It has all of them, in any order and perhaps several times."""
    PICKS_BY_PLACE = auto()
    """It has some of them, chosen by their indices."""
    PICKS_BY_VALUE = auto()
    """It has some of them, such as the largest."""
    MERGES = auto()
    """Each of its values comes from one of several inputs, or is a constant."""


OP_TYPES = {
    Trait.RESHAPES: ("Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    Trait.REARRANGES: ("DepthToSpace", "Expand", "Identity", "SpaceToDepth", "Tile", "Transpose"),
    Trait.PICKS_BY_PLACE: ("Gather", "GatherElements", "GatherND", "Slice", "Split"),
    Trait.PICKS_BY_VALUE: ("MaxPool", "ReduceMax", "ReduceMin", "TopK"),
    Trait.MERGES: ("Clip", "Concat", "Max", "Min", "Pad", "Relu", "ScatterElements", "ScatterND", "Trilu", "Where"),
}


def _up_to(last: Trait) -> tuple[str, ...]:
    """The operators of all traits up to `last`. Each trait promises less than the one before it."""
    return tuple(op_type for trait in Trait if trait.value <= last.value for op_type in OP_TYPES[trait])


RESHAPES = OP_TYPES[Trait.RESHAPES]
KEEP_ALL_VALUES = _up_to(Trait.REARRANGES)
MOVE_VALUES = _up_to(Trait.PICKS_BY_PLACE)
PICK_FROM_FIRST_INPUT = _up_to(Trait.PICKS_BY_VALUE)
PICK_FROM_ANY_INPUT = _up_to(Trait.MERGES)

ALL = slice(None)
SIZED_BY_DATA = {
    **dict.fromkeys(("NonZero", "NonMaxSuppression", "Unique", "Compress", "Range", "ConstantOfShape", "Loop"), ALL),
    **dict.fromkeys(("Reshape", "Expand", "Slice", "Tile", "Pad", "Resize", "TopK", "Split"), slice(1, None)),
    "OneHot": slice(1, 2),
}
"""The inputs whose values, not just their shapes, set the shape of an operator's result."""
