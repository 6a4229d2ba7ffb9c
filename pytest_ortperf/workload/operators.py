"""What operators do with their operands. An operand is named by its position among the node's inputs."""

# Each of these tables gives, for an operator, the positions of the operands that it is about.
Positions = dict[str, tuple[int, ...]]

# The output of these holds the values of their first operand, in another type or layout. Concat passes all on.
PASS_VALUES_ON = {
    "Cast",
    "CastLike",
    "Concat",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}
KEEP_THE_SHAPE = {"DequantizeLinear", "Cast", "CastLike", "Identity"}
READ_ONLY_THE_SHAPE = {"Shape", "Size"}
# The second operand of these indexes the first.
LOOKUPS = {"Gather", "GatherElements", "GatherBlockQuantized", "GatherND", "ScatterND", "ScatterElements"}
# The work of operators whose names start like this always depends on values, since they search or stop early.
SEARCHES = ("TreeEnsemble", "BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling")

# These operands give a shape or a count.
SIZE_OPERANDS: Positions = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Loop": (0,),
    "Reshape": (1,),
    "Tile": (1,),
    "TopK": (1,),
}
# These operands steer the graph: their values decide shapes, control flow, or which memory is read.
STEERING_OPERANDS: Positions = {
    **SIZE_OPERANDS,
    **dict.fromkeys(LOOKUPS, (1,)),
    "Compress": (1,),
    "GridSample": (1,),
    "If": (0,),
    "NonZero": (0,),
    "OneHot": (0, 1),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Where": (0,),
}
# Where these operands are small constants, they set an operator up, as its attributes do.
SETUP_OPERANDS: Positions = {
    **STEERING_OPERANDS,
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "DFT": (1, 2),
    "NonMaxSuppression": (2, 3, 4),
    "OneHot": (1,),
    "Pow": (1,),
    "STFT": (1, 3),
    "SplitToSequence": (1,),
    "Trilu": (1,),
    "Upsample": (1,),
}
# The values of these operands decide how much work is done, and not only which memory is read.
WORK_OPERANDS: Positions = {
    **SIZE_OPERANDS,
    "Compress": (1,),
    "If": (0,),
    "NonMaxSuppression": (0, 1),
    "NonZero": (0,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 4),
    "Split": (1,),
    "Unique": (0,),
}
