"""The boundaries that decide a verdict, and the numbers that several modules share.

docs/figures.md has the scores that healthy and faulty layers reach. Any other number, such as the budget of a search,
stands beside the code that uses it. An "energy" is a sum of squares.
"""

# --- Bands ---

# A score is `ok` up to the first number of its band, and a `fault` above the second. Bands go by bits of fraction.
# Merged float32 layers may hold long sums, fast functions and TF32 products that nothing proves, so their band is wide.
BAND_AT_23_BITS = 16, 16384
# One float32 node is a fault from fewer times its noise on. Winograd convolutions reach 100, and 0.1% of noise 3,000. A
# function may use an estimate of a reciprocal or a root, which is good to 2^-12.
FAULT_IN_ARITHMETIC, FAULT_IN_FUNCTIONS = 1024, 4096
# A sum of K terms has √(K / this) times the floor. Sums in plain order then score up to 6.
SHORT_SUM = 64
# Winograd convolutions and 16-bit accumulators score up to 6.5.
BAND_AT_10_BITS = 2, 16
BAND_AT_7_BITS = 2, 4
# float8 and float4 only store results. One step off is another rounding, and over two steps a fault.
BAND_AT_3_BITS = 1, 2
# However few digits a text dump has, an error of this many times their rounding is a fault.
PRINTED_FAULT = 16

# --- Masks ---

# Attention masks start at -10,000, less the scores added to them. They lie this many times beyond the other values.
MASK, MASK_GAP = -9000.0, 4
# Masks lie at a few levels, if levels are this factor apart. Very negative data has more.
MASK_LEVELS, MASK_LEVEL_FACTOR = 8, 1.05

# --- The noise floor and the scores of float outputs ---

# One noisy replay clears most layers. The others get more, since a single draw can be low by chance, or miss a step.
DRAWS = (1, 4, 16)
# Two steps' seeds lie this far apart: over the number of draws, and even, since a seed's lowest bits have meanings.
SEEDS_A_STEP = 1 << 10
# Two sizes of error that are within this factor are not told apart, since each is one outcome of random rounding. So
# one element or channel may be this much further out than a tensor's RMS allows, and an output is worse than another
# only beyond it.
LEEWAY = 2
# An error this many times beyond its limit, or beyond an estimate of it, is no accident. So no further draw clears such
# a fault, and no flaw of a `reference=` explains it. If an output is that far from `ok` with no failed layer, later
# layers amplify a small error.
FAR_BEYOND = 4
# Noise makes an element jump if it moves it by this share of the tensor's RMS, as at a tie of a nearest-neighbour
# GridSample. That floor would cover any error. So `FAR_BEYOND` times as many others may jump on the device, no more.
JUMP_RMS_SHARE = 0.1
# Those other elements may never be more than this share of the tensor.
MAX_JUMPING_SHARE = 0.5
# Where a narrow format's floor is as large as the data, it would cover any error. So an error of this share of a
# tensor's RMS is reported even within the floor.
MAX_RELATIVE_RMS = 0.05
# With fewer values, a tensor or a single channel may be near zero, or constant, by chance.
LEAST_VALUES = 16
# Rounding that is not logged leaves errors of up to this many ulps of a tensor's scale, also in its small elements.
# Inside a merged layer they may lift values over a Relu's threshold. A fused kernel that recomputes its inputs, rather
# than read the tapped ones, has them too: in float32 they are not held against it.
FEW_ULPS = 16
# That scale is the tensor's largest floor, but at most this many times its usual one, so that no outlier sets it.
OUTLIER_FLOORS = 1024
# A Winograd convolution mixes the rounding of pixels that are up to this far apart.
MIXED_PIXELS = 8
# A fused kernel may recompute its inputs, and not read the tapped ones. So an elementwise layer is also replayed with
# this many layers before it. Qualcomm's simulator recomputes in a Gelu, which is eight layers in its tanh form.
RECOMPUTED_LAYERS = 10
# For the same reason, a layer that is checked on demand has this many regions before it checked first.
CONTEXT_REGIONS = 2 * RECOMPUTED_LAYERS

# --- Quantized outputs, in steps ---

# An output may be off by one step or, if that is more, by this many times the largest move that noise gives it.
STEP_NOISE_LEEWAY = 1.5
# At 16 bits, table look-ups are good to some tens of steps. This many count as one 8-bit step.
STEPS_AT_16_BITS = 64
# Rounding is off by one both ways. A surplus in one direction is a bias if it exceeds both this share of the values,
# and this many standard deviations of the surplus that chance gives.
BIASED_SHARE, BIASED_SIGMAS = 0.2, 4
# Errors that a device's profile allows must be scattered. They may not fill this share of a channel, a row or a lane of
# vectors of these widths, if that has this many values.
FILLED_SHARE, VECTOR_WIDTHS, FILLED_COUNT = 0.5, (4, 8, 16, 32, 64), 4

# --- Approximated functions ---

# A function that stands in for another is off by at most this much. HardSigmoid has 0.07, and HardSwish for Swish 0.14.
APPROXIMATION_ERROR = 0.15
# Within one cell of a table with 256 entries, a function changes by at most this share of its range.
TABLE_CELL_SHARE = 1 / 64

# --- Regions with quantizers inside ---

# Each quantizer is dithered by this share of a step, or by enough to flip a few values.
DITHER, DITHER_FLIPS = 0.1, 8
# A value this close to a tie, in steps, was one before the noise: that moves 8-bit values by about 2^-15 of a step.
TIE_WIDTH = 2.0**-12
# The band of such a region.
REQUANTIZED_BAND = 2, 3
# There a single element may be this many times further out than the RMS allows, since flipped roundings are rare.
REQUANTIZED_PEAK = 8

# --- The model's outputs, and the bisection of taps ---

# The parts of a small error can be found one by one if it has this many times the energy of the tapped run's error.
BISECT_ENERGY_RATIO = 64
# An output is first compared with the floor of this share of the model's layers, the last ones.
TAIL_SHARE = 1 / 16
# An output that depends on random numbers is wrong if most of it is this many times further off than other draws are.
CHANCE_ERROR_RATIO = 16
# Taps hide a small error if the untapped output's error has this many times the energy of the tapped one's. That is
# looked into only with few quantizers: through many, one flipped rounding does as much. In the region that is found,
# this share of the values must be off.
DRIFT, FEW_QUANTIZERS, DRIFTED_SHARE = 1e6, 12, 0.25
# There a float is off if its error exceeds the tensor's RMS divided by this. Less may come from a flipped rounding.
DRIFTED_RMS_DIVISOR = 100

# --- Resolution, and what a pass rules out ---

# A pass says little of a layer in which an error of this share of its RMS would pass. If that holds for most layers,
# the banner is not green. Full logs in 8 bits and in bfloat16 have about 0.05.
COARSE_RESOLUTION = 0.25
# Where the floor of a whole tensor gives a coarser resolution than that, noise of these sizes is scored.
TRIED_RESOLUTIONS = (1, 0.5, 0.2)
# Noise is a fault in a quantized tensor once it takes about this many codes too far.
FAULTY_CODES = 8
# An error is followed from a layer that is not logged. It starts at this many times the logged tensor's resolution, and
# at no less than this share, which float16 can hold.
FIRST_FOLLOWED_FACTOR, LEAST_FOLLOWED_SHARE = 4, 0.01
# An error that arrives in n values counts as smaller by the factor 1 + this / n.
FEW_VALUES_DOUBT = 6
# Following errors may take as much work as this many runs of the model, and this much more, about 0.25 s.
FOLLOWED_RUNS, FOLLOWED_WORK = 3, 250_000_000
# Two classes are tied if the expected one leads by less than this many times the whole run's floor of their difference,
# or by less than this share of the scores' deviation.
TIED_FLOORS, LEAST_LEAD = 2, 0.01

# --- The device's precision ---

# A narrower format is proved when the error follows that of rounding the operands to it. Through many layers only the
# weights' share stays correlated, about 0.5. It must also be this many standard deviations beyond chance.
CORRELATION, CORRELATION_SIGMAS = 0.3, 5
# In merged layers, a correlation below this must also be this many deviations beyond those of this many draws of noise.
# Any error in ResNet-18 has up to 0.73 with that of rounding, at the output. The true one has 0.89 and more.
CLEAR_CORRELATION, CHANCE_DEVIATIONS, CHANCE_DRAWS = 0.85, 3.5, 8
# Rounded operands leave even a whole model above this, so the costly test is skipped for a merged layer below it.
NARROW_SQNR_DB = 15
# The share of non-zero values that must fit a format for a tensor to count as stored in it.
STORED_SHARE = 0.98
# How many contractions, and how many other layers, vote on a device's precision.
PRECISION_VOTERS = 6

# --- Causes: when one is named ---

# A replayed fault must bring the output within its floor, and leave less than this share of the error's energy. On a
# device that is noisy besides, it may stay imprecise if it leaves less than the second share.
PROOF_RESIDUE, NOISY_PROOF_RESIDUE = 0.1, 1e-3
# An exact factor this far from 1 is no approximation of a reciprocal or a root: those are good to 2^-12.
SCALE_ERROR = 5e-4

# --- Causes: fitting a parameter ---

# A fitted number proves nothing unless it sets this many wrong values right. A fit goes on while each round leaves less
# than this share of the error's energy, for up to this many rounds.
VALUES_PER_PARAMETER, FIT_GAIN, MAX_FIT_ROUNDS = 4, 0.9, 8
# The fit of a bound measures a slope with a step of this share of the clamped tensor's range.
BOUND_FIT_SHARE = 1 / 32

# --- Faults across runs ---

# A fault lasts if this many further runs show it. One that strikes every second run passes for lasting once in 64.
# The worst faults of this many samples are repeated.
REPEATS, REPEATED_SAMPLES = 6, 3
# A fault of the untapped model needs more, because its bisection would accuse layers by chance.
UNTAPPED_REPEATS = 8
# A fault that does not last is counted in this many runs, or in twice as many until a tapped run catches it.
FLAKY_RUNS = 20
# The inputs of this many samples before a faulty one are kept, to see whether the fault needs them.
EARLIER_SAMPLES = 4

# --- Findings ---

# A device wrote nothing if this share of its tensors hold one value each, and this many of those failed. Shapes and
# masks may be right by chance.
BLANK_SHARE, MIN_BLANK_FAULTS = 0.6, 2

# --- Quantization loss ---

# A layer has other weights than its float twin if their outputs on one input agree less than this, and the output's
# quantizer explains less than this share of the difference. A wrong scale keeps the direction, or is that quantizer's.
RELATED_COSINE, RELATED_SHARE = 0.8, 0.1

# --- Dumps: how alike two tensors are ---

# A distance is 0 for equal tensors, and about 1 for unrelated ones. Six printed digits give 1e-6, float16 1e-3, and a
# healthy 8-bit layer up to 0.03. A Relu moves a tensor by 0.5.
SAME_DISTANCE, CLOSE_DISTANCE, UNRELATED_DISTANCE = 2e-5, 0.2, 0.7
# Within this distance, a file confirms the match of an earlier one, or is recognized as the start of a tensor.
VERY_CLOSE_DISTANCE = CLOSE_DISTANCE / 4
# The correlation from which a wrong tensor still shows what it should have been.
RELATED_CORRELATION = 0.5

# --- Dumps: matching files to tensors ---

# Matches within this factor of the best distance on a few values are compared again on all values.
SHORTLIST_RATIO = 2
# A wrong file's effect is followed through this many layers such as convolutions.
MAX_FOLLOWED_PRODUCTS = 3
# Files that fit nothing count from this many on. Such a file can be a partial sum, or a tensor of the compiler's own.
# They are a fault where this many products in a row have no file, which no compiler fuses. Elsewhere they are a doubt,
# if they are this share of the matched files.
MANY_STRAYS, LOST_PRODUCTS, STRAY_SHARE = 3, 3, 0.2
# A file that correlates this well with a tensor is that tensor, with another scale. A partial sum has about 0.7.
SCALED_CORRELATION = 0.95

# --- Dumps of a graph that a compiler has rewritten ---

# A compiler names a fused or moved tensor after one of its layers. A spelled-out LayerNorm has nine.
HINT_REACH = 16

# --- Recovering a device's quantization ---

# A dequantized value is this many float32 roundings from its grid at most.
GRID_ULPS = 2
# A grid counts if chance would give it once in ten to this power.
MIN_GRID_EVIDENCE = 3
# Large values of a 16-bit float format lie on a grid too. Its small values do not: those below this many steps.
SMALL_CODE = 32
# A tensor shows that the device quantizes if it has this many different values, or this few if it is small.
MIN_GRID_LEVELS, MIN_RAW_LEVELS = 16, 4
# Whole numbers this near to golden, as a share of it, are rounded floats and not raw integers.
RAW_TOLERANCE = 0.02
# The RMS error, in steps, of a unit that is reproduced. On Rockchip's simulator the right scheme gives under 0.1, and
# float weights 0.3 to 2. For float outputs, it is this share of their RMS.
EXACT_STEPS, FLOAT16_FIT, FLOAT32_FIT = 0.25, 2.0**-9, 2.0**-20
# A unit with at most this share of that error shows that the tool rounds nowhere else in it: 1 value in 64 is off by
# one. It takes 15 times that rounding to move a value by two steps.
EXACT_ERROR = 0.5
# Rounding alone leaves this energy in each value, in squared steps: a twelfth, and a tenth more by chance.
ROUNDED_ENERGY = 1.1 / 12
# A kind of rounding is ruled out if this many times more units are exact without it than are not.
RULING_MAJORITY = 2
# A float32 tensor that shows no grid, among quantized ones, has this share of a step as its floor.
UNROUNDED_STEP_SHARE = 0.25
# A float tensor inside a fused unit is wrong from this many 8-bit steps of its range on, as a quantized one is. Where
# the tool may round inside the unit, it takes this share of its RMS. 4-bit weights leave 0.1 to 0.2.
FUSED_STEPS, GROSS_SHARE = 1.5, 0.3
# A tensor is equalized if a gain for each channel leaves this many times less error.
EQUALIZATION_GAIN = 1.2
# A unit with a wide floor is wrong if it has a factor that is this far from 1. Healthy 8-bit units reach 0.005.
LEAST_FACTOR = 0.015
# A device that quantizes has this share of its tensors on grids.
QUANTIZED_SHARE = 0.75
# By bits, the steps that the values of a calibrated grid span at least. A power of two wastes up to half of the range,
# a Relu half of a symmetric one, and a sample need not reach its ends.
CALIBRATED_STEPS = {8: 48, 16: 2048}
# Two scales are the same if they differ by less than this share.
SAME_SCALE = 1e-5
# A scheme is proved if it leaves this many times less error than float weights, in this many units.
SCHEME_GAIN, PROVING_UNITS = 2.5, 2
# A unit with another error still shows its scheme if the replay in that scheme has this many times the part in the log
# that the replay in float has. If the device has other scales, nearly all of the log is the part in float.
SCHEME_SHOWN = 4
# A unit has at most this many layers between its product and its quantizer. A bias and a spelled-out Gelu are six.
FUSED_LAYERS = 6
# Rounding weights to 4 bits is as coarse as a fault. Where no scheme fits, it must show in this many units.
MIN_UNITS_FOR_4_BITS = 3
# A tensor of zeros may be right if its values are below this: the step of a probability in 8 bits.
LEAST_STEP = 1 / 255
# Calibration clips outliers. A range is judged as the layer's error if it cuts off more than this share of a tensor,
# and that changes the next products' inputs by this share of their RMS.
MAX_CLIPPED_SHARE, CLIPPING_MATTERS = 0.25, 0.2
# A range is reported if it cuts off this share of a tensor and this many values, with this effect on the next products.
REPORTED_CLIPPED_SHARE, LEAST_CLIPPED, REPORTED_CLIPPING = 0.02, 4, 0.02
# A scale that was fitted to an inexact replay is taken to be off by this share at most.
MAX_SCALE_DOUBT = 1 / 255
# Tools clamp an attention mask to this before they quantize it.
QUANTIZED_MASK = -1e4
# An untapped run may be quantized otherwise. It is judged only if it is this many times further from the float model
# than the tapped one.
REQUANTIZED_ERROR_RATIO = 8

# --- Usable ---

# An output is ruined below this SQNR: its error is then a third of its size. Working 8-bit models reach 12 dB and more.
USABLE_DB = 10.0
# The same for scores from a Sigmoid, where a few peaks carry the energy. At 10 dB YOLOv8n still finds every face, and
# under its boxes' scale it has 0 to 2 dB.
USABLE_SCORES_DB = 6.0
# The same against the values' spread about their mean, which a large offset cannot hide. A constant output has 0 dB.
# It is also the limit for an output of few values, which may all be near zero by chance.
USABLE_SPREAD_DB = 3.0
FEW_VALUES = 16
# A spread counts as at least this share of the energy, so that an output that is nearly constant needs no exact digits.
LEAST_SPREAD = 1e-3
# A score from a Sigmoid that moves by less changes next to no decision, though it may have lost all its digits.
HARMLESS_SCORE_ERROR = 0.05
# A model is ruined if over this share of its clear answers change, or of its samples' outputs are ruined. That takes
# at least so many of them.
MOST_CHANGED, LEAST_CHANGED = 0.1, 4
# An answer is clear if its score leads the next by this share of a score's standard deviation over the samples. The
# logits of trained classifiers and language models deviate by 2 to 4, so its class is about twice as likely.
CLEAR_LEAD = 0.25
# The usual thresholds of a detector. A score is clearly on one side if its odds differ from those by this factor.
DETECTION_THRESHOLDS, CLEAR_ODDS = (0.25, 0.5), 2.0
# A few answers or values are enough for a verdict if the error lies this far below their spread: it is then a quarter
# of a clear lead. For scores from a Sigmoid, no error may reach the gap between a clear score and its threshold.
QUIET_DB, QUIET_SCORE_ERROR = 24.0, 0.1
# An error as large as what varies between samples is ruin, if that is this share of the energy. With less, the samples
# may just be too much alike. Below the second share, the variation is rounding.
VARIED_SAMPLES, EQUAL_SAMPLES = 1e-2, 1e-9
# Channels are a part of their own if all others are this many times larger: one 8-bit scale leaves them 3 bits.
# They must be this share of the channels, since a few may be nearly dead.
CHANNEL_GAP, SMALL_CHANNELS_SHARE = 32.0, 0.2

# --- Exports and conversions ---

# A model's tensor equals its ancestor's if their RMS difference is within this many ulps: in float32, and in a 16-bit
# format, where only the weights were rounded. Two right kernels differ by up to 10 ulps on sums of thousands of terms.
EQUAL_ULPS, EQUAL_NARROW_ULPS = 40, 2
# A difference is reported only if it is this much larger, since the inputs may be off by what counts as equal.
DEPARTURE_MARGIN_DB = 8.0

# --- Steps ---

# Two tokens are tied if their logits are within this many times the RMS error of a logit. The difference of two
# errors has √2 times that RMS, and passes 4 times its own RMS once in 16,000.
TIE_NOISE = 6.0

# --- Remedies ---

# A remedy for an unusable model aims this far above the limit, so that the result is not barely usable.
USABLE_MARGIN_DB = 3.0
# A change to the quantization is kept only if it gains this much: less is within the scatter between samples.
WORTHWHILE_DB = 0.5
