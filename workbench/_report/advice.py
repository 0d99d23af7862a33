"""What to do about a finding, and about a whole result."""

from .schema import (
    APPROXIMATED,
    MATCHES_CPU,
    OTHER_INPUT,
    QUANTIZED_INPUTS,
    RAN_ON_CPU,
    UNWRITTEN_OUTPUT,
    FindingData,
    ResultData,
)

BY_CAUSE = {
    "precision": "If the loss matters, ask the device for a wider format, or keep this layer on the CPU.",
    "overflow": "Run this layer in a wider type, or scale its inputs down so that its sums stay in range.",
    "saturation": "Check the range of the kernel's accumulator and output, or narrow the range of its inputs.",
    "activation": "Check which activation the compiler fused into this layer, and its limits.",
    "rounding": "ONNX rounds ties to even. Set the device to do so, or accept this if accuracy holds.",
    "zero-point": "Check the zero point that the device was given, and whether it reads the type as signed.",
    "scale": "Check the scale or multiplier that reaches this kernel, and whether it is one for each channel.",
    "layout": "Check how the kernel indexes memory: its strides, and any transpose, as for channels-last.",
    "transposed-weights": "Check how the weights are packed, and that transB and the like are honoured.",
    "missing-bias": "Check that the bias reaches the kernel, or move it into an Add of its own.",
    "operands": "Check the order of the operands: a compiler may move a constant or a smaller one to the end.",
    "padding": "Check how the kernel reads pads and auto_pad, or move the padding into a Pad of its own.",
    "tail": "Fix the loop's remainder, or pad this axis to a multiple of the vector width.",
    "attribute": "Check that the device reads this attribute, and which default it assumes.",
    "packing": "Check how the kernel unpacks these weights: the order within a byte, the sign, and each row's stride.",
    "attention": "Check this step in the attention kernel, or export the attention as separate operators.",
    "rotary": "Check the kernel's convention for rotary embeddings: which values pair up, and where positions start.",
    "normalization": "Check which normalization the kernel computes, and that each of its operands reaches it.",
    "state": "Look for a kernel that writes to its weights, or keeps a buffer from one run to the next.",
    "fusion": "Turn that fusion off, or make a tensor inside this region an output of the model.",
    "shape": "Check how the device works out this output's size: ceil_mode, keepdims, padding.",
    "input": "Fix the program that feeds the device: compare the buffer that it fills with this input.",
    "output": "Fix the program that reads the device: take each output by name, with its own layout, type and scale.",
    "weights": "Check the weights that the device was given: convert and load them again from this very model.",
    "flaky": "Look for a race: a missing wait or cache flush, or a buffer that is read before it is written.",
    "unsupported": "Replace this operator with ones that the device has, or keep it on the CPU with result.remedy().",
    "unknown": "Look at where the wrong values lie. Keep this layer on the CPU, and send it to the device's vendor.",
}
DISPUTED = "Check this operator against its specification: the CPU's kernel may be the wrong one."
SMALL = "The error is near the rounding noise. Check the model's accuracy on real data before you spend time on it."
NEW_BASELINE = "Nothing is wrong with the device here: it is the reference that is off. Record a new reference."
CONVERT_AGAIN = (
    "Convert again from this very original. If the difference stays, switch off the converter's optimization of this "
    "node or try another version, and send its makers both nodes."
)
EXPORT_AGAIN = (
    "Export the model again from this very module, in evaluation mode. If the difference stays, try the other exporter "
    "or a newer opset, and check each tool that edited the model afterwards."
)
ACCEPTED = "Nothing: it is listed in accept=."
CHECK_DRIVER = "Check that the device ran and that its outputs were copied back: read its driver's log for an error."
CHECK_INPUTS = "First check that inputs= is what the device had, prepared in the same way."
CHECK_HANDOVER = (
    "Look at the layer before it, and at any quantizers between the two: a device may skip or redo those. "
    "Try that layer on the CPU too."
)
EXACT_FUNCTION = "If the loss matters, keep these layers in float, or train the model with the device's function."
KEEP_INPUTS_FLOAT = (
    "The runtime does this for speed. If the loss matters, turn it off: DYNAMIC_QUANTIZATION_GROUP_SIZE=0 in OpenVINO, "
    "or accuracy_level=0 on ONNX Runtime's MatMulNBits."
)
FIND_A_REMEDY = (
    "Call result.remedy() in Python, right after the comparison. It looks for a change that makes the model work, "
    "such as a few layers in float."
)
PASS_THE_ORIGINAL = "Pass the float model as golden=."
MORE_SAMPLES = "Pass more samples, and ones that differ more."
LOG_THE_OUTPUTS = "To measure the accuracy, log an output of the model that is not random."
FINISH = "Run it again to the end: the later samples were not checked."
SETTLE_THE_DOUBTS = "Settle the doubts above, and compare again. Do not take this run for a pass."
TRY_MORE_INPUTS = "Nothing, for this input. Before you ship, give evaluate() many real ones."
NOTHING = "Nothing, for these inputs."


def next_steps(verdict: ResultData) -> str:
    """Return what to do about a run with no fault. It is "" where the advice on its findings says it all."""
    if not verdict.ok:
        return ""
    is_unknown = verdict.usable is None and not verdict.lacks_original
    steps = {
        FINISH: verdict.partial,
        SETTLE_THE_DOUBTS: verdict.doubts,
        PASS_THE_ORIGINAL: verdict.lacks_original,
        MORE_SAMPLES if verdict.accuracy else LOG_THE_OUTPUTS: is_unknown,
        FIND_A_REMEDY: verdict.usable is False or verdict.ruined_on_cpu,
    }
    nothing = "" if verdict.findings else TRY_MORE_INPUTS if verdict.samples == 1 else NOTHING
    return " ".join(step for step, applies in steps.items() if applies) or nothing


def advice(finding: FindingData) -> str:
    """Return the sentences that tell the user what to do about the finding."""
    if finding.accepted:
        return ACCEPTED
    if finding.side == "model":
        return CONVERT_AGAIN if finding.step and finding.step.kind == "conversion" else EXPORT_AGAIN
    if MATCHES_CPU in finding.hints:
        return NEW_BASELINE
    if finding.severity == "disputed":
        return DISPUTED
    if (finding.severity, finding.cause) == ("imprecise", "unknown"):
        return SMALL
    if QUANTIZED_INPUTS in finding.hints:
        return KEEP_INPUTS_FLOAT
    if APPROXIMATED in finding.hints:
        return EXACT_FUNCTION
    if RAN_ON_CPU in finding.hints and finding.cause in ("unknown", "precision"):
        return CHECK_HANDOVER
    if finding.cause == "unknown" and UNWRITTEN_OUTPUT in finding.hints:
        return CHECK_DRIVER
    usual = BY_CAUSE.get(finding.cause, BY_CAUSE["unknown"])
    if OTHER_INPUT in finding.hints:
        return f"{CHECK_INPUTS} {'If it is, the fault is in this layer.' if finding.cause == 'unknown' else usual}"
    return usual
