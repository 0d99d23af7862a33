"""Every boundary that the judge draws. docs/figures.md has the scores that healthy and faulty layers reach."""

# A score is `ok` up to the first figure of its band, and a `fault` above the second. Bands go by bits of fraction.
# Long sums and fast `exp` are honest, yet thousands of ulps off, so float32 has a wide band.
BAND_AT_23_BITS = 16, 16384
# Winograd convolutions and 16-bit accumulators score up to 6.5.
BAND_AT_10_BITS = 2, 16
BAND_AT_7_BITS = 2, 4
# However few digits a dump has, an error of this many times their rounding is a fault.
PRINTED_FAULT = 16


# Attention masks start at -10,000, less the scores added to them. They lie this many times beyond the other values.
MASK, MASK_GAP = -9000.0, 4
# Masks lie at a few levels, if levels are this factor apart. Very negative data has more.
MASK_LEVELS, MASK_LEVEL_FACTOR = 8, 1.05
# Beyond this, a mask leaves nothing of the scores added to it, even in float32, so all devices agree on the sum.
SWALLOWING_MASK = -(2.0**23)

# One noisy replay clears most layers. The others get more, since a single draw can be low by chance, or miss a step.
DRAWS = (1, 4, 16)
# No further draw can clear a smooth layer that is this many times beyond the boundary of a fault.
EARLY_STOP_RATIO = 4

# Noise makes an element jump if it moves it by this share of the tensor's RMS, as at a tie of a nearest-neighbour
# GridSample. That floor would cover any error. So this many times as many others may jump on the device, and no more.
JUMP_RMS_SHARE, MAX_EXTRA_JUMPS = 0.1, 4

# Where a narrow format's floor is as large as the data, it would cover any error. So an error of this share of a
# tensor's RMS is reported even within the floor.
MAX_RELATIVE_RMS = 0.05
# Inside a merged layer, a device's rounding may lift values over a Relu's threshold from this many ulps below it.
KINK_ULPS = 16

# A fused kernel may recompute its inputs rather than read the tapped ones. That leaves errors of a few float32 ulps of
# the tensor's largest value, which are not held against small elements.
NEGLIGIBLE_ULPS = 16
# In a narrow format that is no longer negligible, so an elementwise layer is also tried with this many before it.
# Qualcomm's simulator does so in a Gelu, which is eight layers in its tanh form.
RECOMPUTED_LAYERS = 10

# One step in a layer's quantized inputs explains a largest error of up to this many times what a replay with it gives.
ONE_STEP_PEAK_RATIO = 2

# Quantized outputs, in steps. Qualcomm's simulator is off by 2 to 10 steps in up to 1.1% of a healthy layer.
RARE_SHARE, RARE_COUNT, RARE_STEPS = 0.04, 2, 16
# At 16 bits, table look-ups are good to some tens of steps. This many count as one 8-bit step.
STEPS_AT_16_BITS = 64
# Rounding is off by one both ways. A surplus in one direction of this share of the values is a bias.
BIASED_SHARE, BIASED_COUNT = 0.2, 8

# Where quantizers lie inside a region, each is dithered by this share of a step, or by enough to flip a few values.
DITHER, DITHER_FLIPS = 0.1, 8
# A value this close to a tie, in steps, was one before the noise: that moves 8-bit values by about 2^-15 of a step.
TIE_WIDTH = 2.0**-12
# The band of a region with quantizers inside.
REQUANTIZED_BAND = 2, 3
# There a single element may be this many times further out than the RMS allows: the rare errors above.
REQUANTIZED_PEAK = 8

# The untapped model is blamed only if it scores this many times worse than the tapped one.
UNTAPPED_ERROR_RATIO = 2
# The parts of a small loss can be found one by one if it has this many times the energy of the tapped run's error. One
# that no stretch of this many layers shows is spread over the model.
BISECT_ENERGY_RATIO, LONGEST_FUSION = 64, 64
# Outputs this many times beyond `ok`, with no layer accused, mean that later layers amplify a small error.
AMPLIFIED = 4
# The layer that is reported for it is the first whose error alone gives this share of the output's score.
AMPLIFIED_SHARE = 0.5
# In a model of this many layers, an output is first held to the floor of this share of them, the last ones.
DEEP_MODEL_LAYERS, TAIL_SHARE = 48, 1 / 16

# A Sigmoid's input below this gives values in which the CPU's absolute error of 1e-7 is a visible share.
SIGMOID_TAIL = -8
# Taps hide a small loss if the untapped output's error has this many times the energy of the tapped one's. That is
# looked into only with few quantizers: through many, one flipped rounding does as much. In the region that is found,
# this share of the values must be off.
DRIFT, FEW_QUANTIZERS, DRIFTED_SHARE = 1e6, 12, 0.25
# A smaller model reproduces a fault if it keeps this share of the error's energy.
REPRODUCED = 0.1

# A narrower format is proved when the error follows that of rounding the operands to it. Through many layers only the
# weights' share stays correlated, about 0.5. Chance alone gives 1/√n.
CORRELATION, CORRELATION_SIGMAS = 0.3, 5
# Rounded operands leave even a whole model above this, so a merged layer below it is spared the costly proof.
NARROW_SQNR_DB = 15
# The share of non-zero values that must fit a format for a tensor to count as stored in it.
STORED_SHARE = 0.98
# How many contractions, and how many other layers, vote on a device's precision.
PRECISION_VOTERS = 6

# An exact factor this far from 1 is no approximation of a reciprocal or a root: those are good to 2^-12.
SCALE_ERROR = 5e-4
# A replayed fault must bring the output within its floor, and leave less than this share of the error's energy. On a
# device that is noisy besides, it may stay imprecise if it leaves less than the second share.
PROOF_RESIDUE, NOISY_PROOF_RESIDUE = 0.1, 1e-3
# With fewer wrong values than this, many faults come near a quantized output by chance. Then only the second share
# proves one, and each merged node that it might lie in counts as a fitted number.
MIN_WRONG_VALUES = 64
# A fitted number proves nothing unless it sets this many wrong values right. A fit goes on while it gains this much.
VALUES_PER_PARAMETER, FIT_GAIN = 4, 0.9
# This many values at one bound are no coincidence.
CLAMPED_COUNT = 3
# The search for causes ends after this many faults, or this many imprecise layers, in which it found none.
MAX_FAILED_SEARCHES = {"fault": 12, "imprecise": 3}
# Costs are measured for this many findings: each takes a run of what lies below it.
COSTED_FINDINGS = 12
# A reference's own flaw changes with its inputs: by up to this many times their relative change.
FLAW_DRIFT = 4
# A device wrote nothing if this share of its tensors hold one value each. Shapes and masks may be right by chance.
BLANK_SHARE = 0.6

# A layer has other weights than its float twin if their outputs on one input agree less than this, and the output's
# quantizer explains less than this share of the difference. A wrong scale keeps the direction, or is that quantizer's.
RELATED_COSINE, RELATED_SHARE = 0.8, 0.1
# With fewer values, a single channel may be near zero, or constant, by chance.
LEAST_VALUES = 16
# Every CNN has some channels too weak for its scales: up to an eighth of a layer's in ResNet-50. A collapse is called
# out beyond this share, in a model's output, and where a Concat puts unlike tensors under one scale.
COLLAPSED_SHARE, COLLAPSED_SHARE_IN_CONCAT = 0.5, 0.1

# A device that refuses the taps is tried with this many sets of them. One refused tap among 500 takes about 20.
TAP_TRIALS = 32
