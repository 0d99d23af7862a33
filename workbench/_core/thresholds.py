"""The numbers that decide a verdict, a cause or a dump's match, or that limit a search.

docs/figures.md has the scores that healthy and faulty layers reach. Facts, such as the limits of a number format, stay
beside the code that uses them. An "energy" is a sum of squares.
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
# In a narrow format that is no longer negligible, so an elementwise layer is also tried with this many before it.
# Qualcomm's simulator does so in a Gelu, which is eight layers in its tanh form.
RECOMPUTED_LAYERS = 10

# --- Quantized outputs, in steps ---

# An output may be off by one step or, if that is more, by this many times the largest move that noise gives it.
STEP_NOISE_LEEWAY = 1.5
# At 16 bits, table look-ups are good to some tens of steps. This many count as one 8-bit step.
STEPS_AT_16_BITS = 64
# Rounding is off by one both ways. A surplus in one direction is a bias if it exceeds both this share of the values,
# and this many standard deviations of the surplus that chance gives.
BIASED_SHARE, BIASED_SIGMAS = 0.2, 4

# --- Regions with quantizers inside ---

# Each quantizer is dithered by this share of a step, or by enough to flip a few values.
DITHER, DITHER_FLIPS = 0.1, 8
# A value this close to a tie, in steps, was one before the noise: that moves 8-bit values by about 2^-15 of a step.
TIE_WIDTH = 2.0**-12
# The band of such a region.
REQUANTIZED_BAND = 2, 3
# There a single element may be this many times further out than the RMS allows: the rare errors above.
REQUANTIZED_PEAK = 8

# --- The model's outputs, and the bisection of taps ---

# The parts of a small error can be found one by one if it has this many times the energy of the tapped run's error. An
# error that no stretch of this many layers shows comes from the whole model.
BISECT_ENERGY_RATIO, LONGEST_FUSION = 64, 64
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
# A device that refuses the taps is tried with this many sets of them. One refused tap among 500 takes about 20.
TAP_TRIALS = 32

# --- The device's precision ---

# A narrower format is proved when the error follows that of rounding the operands to it. Through many layers only the
# weights' share stays correlated, about 0.5. It must also be this many standard deviations beyond chance.
CORRELATION, CORRELATION_SIGMAS = 0.3, 5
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
# With fewer wrong values than this, many faults come near a quantized output by chance. Then only the second share
# proves one, and each merged node that it might lie in counts as a fitted number.
MIN_WRONG_VALUES = 64
# Another rounding must set this many values right.
MIN_MISROUNDED = 8
# With fewer booleans than this, an output can agree with a candidate by chance.
MIN_BOOLEAN_VALUES = 32
# Masks are not compared. So values that a candidate turns into masks must equal the device's to this relative error.
NEW_MASK_TOLERANCE = 0.01
# An exact factor this far from 1 is no approximation of a reciprocal or a root: those are good to 2^-12.
SCALE_ERROR = 5e-4
# A factor up to the first number counts as zero, and not as a scale. For a factor per channel, the median must exceed
# the second: a channel of zeros has no factor.
MIN_FACTOR, MIN_CHANNEL_FACTOR = SCALE_ERROR**2, 10 * SCALE_ERROR
# A factor needs several different values in the output. They are counted among about this many.
FACTOR_SAMPLE_SIZE = 65536
# This many values at one bound are no coincidence. A fitted bound must clamp less than this share of the values.
CLAMPED_COUNT, MAX_CLAMPED_SHARE = 3, 0.5
# A bound is the limit of a number format if it equals that to this relative error.
FORMAT_LIMIT_TOLERANCE = 1e-6
# A pool's fitted padding value is zero up to the fit's step divided by this. Zeros there are `count_include_pad`'s.
ZERO_FILL_DIVISOR = 100
# A vector loop that drops its remainder still computes at least this share of the elements.
MIN_VECTORIZED_SHARE = 0.5

# --- Causes: fitting a parameter ---

# A fitted number proves nothing unless it sets this many wrong values right. A fit goes on while each round leaves less
# than this share of the error's energy, for up to this many rounds.
VALUES_PER_PARAMETER, FIT_GAIN, MAX_FIT_ROUNDS = 4, 0.9, 8
# A fitted attribute stays within this factor of the given one, or of 1: RoiAlign's work grows with its spatial_scale.
MAX_FITTED_ATTRIBUTE_RATIO = 16
# A fit measures a slope by moving its parameter by a step. Where there are several steps, each gets a fit.
FACTOR_FIT_STEP, ZERO_POINT_FIT_STEPS, EPSILON_FIT_STEPS, ZERO_ATTRIBUTE_FIT_STEP = -0.25, (1, 8), (1e-3, 0.1), 0.1
# These steps are shares: of an attribute's value, of the largest input to a padding, and of a clamped tensor's range.
ATTRIBUTE_FIT_SHARE, FILL_FIT_SHARE, BOUND_FIT_SHARE = 1 / 4, 1 / 4, 1 / 32

# --- Causes: limits of the search ---

# The search for causes ends after this many faults, or this many imprecise layers, in which it found none.
MAX_FAILED_SEARCHES = {"fault": 12, "imprecise": 3}
# Each candidate at a node replays all that follows it. So in a long merged region, nodes are tried from the end until
# one candidate at each adds up to this much work, which makes a search of some seconds. This many last layers are
# always tried.
MAX_SEARCH_WORK, MIN_SEARCHED_LAYERS = 25_000_000, 4
# Work is counted in values written. A call costs as much as this many values, and this many products as much as one.
CALL_WORK, PRODUCTS_PER_VALUE = 40_000, 32
# The exact replay of a convolution's pair sums lists its input windows. It is skipped if they hold more values.
MAX_WINDOW_VALUES = 1 << 24
# Every order of the axes is tried for tensors up to this rank.
MAX_PERMUTED_AXES = 5
# This many ways to divide the padding between the ends of the axes are listed. The first is the right one.
MAX_PADDING_SPLITS = 64
# onnx.reference is asked about regions of up to this many nodes. For some operators it loops in Python, at up to 0.2 ms
# for each element. Then the output may have this many elements.
MAX_REFERENCE_NODES, MAX_REFERENCE_LOOPED_ELEMENTS = 32, 20_000

# --- Slips of the host, and faults across runs ---

# A tensor is a copy of another if they differ by less than this share of its error's energy and of its own variance.
COPY_RESIDUE = 0.01
# The fit of an input's normalization measures slopes with steps of this share of the input's spread.
INPUT_FIT_SHARE = 0.05
# Through many layers a whole step of it may go too far, so the step is divided by each of these in turn.
INPUT_FIT_DIVISORS = (1, 2, 4)
# The weights of this many other layers are tried, the nearest first.
MAX_OTHER_WEIGHTS = 12
# A fault lasts if this many further runs show it. One that strikes every second run passes for lasting once in 64.
# The worst faults of this many samples are repeated.
REPEATS, REPEATED_SAMPLES = 6, 3
# A fault of the untapped model needs more, because its bisection would accuse layers by chance.
UNTAPPED_REPEATS = 8
# A fault that does not last is counted in this many runs, or in twice as many until a tapped run catches it.
FLAKY_RUNS = 20
# The inputs of this many samples before a faulty one are kept, to see whether the fault needs them.
EARLIER_SAMPLES = 4
# The bodies of this many layers are compared on their own, a loop's on this many iterations.
OPENED_BODIES, LOOP_ITERATIONS = 3, 16
# A model is cut at the best of about this many tensors.
CUT_CANDIDATES = 32

# --- Findings ---

# Costs are measured for this many findings: each takes a run of what lies below it.
COSTED_FINDINGS = 12
# A device wrote nothing if this share of its tensors hold one value each, and this many of those failed. Shapes and
# masks may be right by chance.
BLANK_SHARE, MIN_BLANK_FAULTS = 0.6, 2
# Wrong elements are said to be confined on an axis if they lie at up to this share of its indices, side by side.
CONFINED_SHARE = 0.75
# Indices that are apart may be chance. They must be at most this share, with this many wrong elements for each.
SCATTERED_SHARE, SCATTERED_COUNT = 0.5, 4
# Wrong elements with gaps between them are said to lie in one stretch if random places do so less often than this.
STRETCH_CHANCE = 0.001
# A smaller model reproduces a fault if it keeps this share of the error's energy.
REPRODUCED = 0.1

# --- Quantization loss ---

# A layer has other weights than its float twin if their outputs on one input agree less than this, and the output's
# quantizer explains less than this share of the difference. A wrong scale keeps the direction, or is that quantizer's.
RELATED_COSINE, RELATED_SHARE = 0.8, 0.1
# Every CNN has some channels too weak for its scales: up to an eighth of a layer's in ResNet-50. A collapse is reported
# beyond this share, in a model's output, and where a Concat puts unlike tensors under one scale.
COLLAPSED_SHARE, COLLAPSED_SHARE_IN_CONCAT = 0.5, 0.1

# --- Dumps: how alike two tensors are ---

# A distance is 0 for equal tensors, and about 1 for unrelated ones. Six printed digits give 1e-6, float16 1e-3, and a
# healthy 8-bit layer up to 0.03. A Relu moves a tensor by 0.5.
SAME_DISTANCE, CLOSE_DISTANCE, UNRELATED_DISTANCE = 2e-5, 0.2, 0.7
# Within this distance, a file confirms the match of an earlier one, or is recognized as the start of a tensor.
VERY_CLOSE_DISTANCE = CLOSE_DISTANCE / 4
# Distances that agree to this many decimals are tied. One ulp of float32 in one of 512 values still shows.
DISTANCE_DECIMALS = 10
# A first comparison looks at this many values.
COMPARED_VALUES = 512
# Values from this size on are left out, like masks, NaN and Inf: they would hide all others.
HUGE_VALUE = 1e30
# With this many values or more, a distance is relative to their variation around the mean, and not to their size.
MIN_CENTRED_VALUES = 5
# The correlation from which a wrong tensor still shows what it should have been.
RELATED_CORRELATION = 0.5
# A correlation counts as chance up to this many times 1/√n, but not above the second number. With fewer values than
# the third, it always does.
CHANCE_SIGMAS, MAX_CHANCE_CORRELATION, MIN_SIMILAR_VALUES = 3, 0.999, 3

# --- Dumps: matching files to tensors ---

# A suffix is looked for within this many characters of a file's name.
MAX_NAME_CHARACTERS = 1024
# Matches within this factor of the best distance on a few values are compared again on all values.
SHORTLIST_RATIO = 2
# Files within this factor of the best distance on all values fit equally well.
TIED_RATIO = 1.001
# A file is kept for a later tensor if that leaves less than this share of the distance.
LATER_TENSOR_SHARE = 0.9
# A file goes to a tensor's Reshape, so that both layers are judged, if it is at most this factor further from that.
RESHAPE_RATIO = 1.1
# Of two ways to give two files to two equal tensors, one must be this many times nearer. Otherwise it is ambiguous.
SWAP_RATIO = 2
# A wrong file is tried as up to this many tensors. For each tensor, this many files are tried before all are.
MAX_TRIED_TENSORS, FIRST_TRIED_FILES = 24, 10
# Its effect is followed through this many layers such as convolutions, and through about this many tensors.
MAX_FOLLOWED_PRODUCTS, MAX_FOLLOWED_TENSORS = 3, 32
# A later file confirms the match if that brings it this many times nearer to its replay.
CONFIRMING_RATIO = 4
# It refutes the match if that takes it this many times further away. A true match only ever brings it nearer, so this
# need only exceed the spread of rounding noise.
REFUTING_RATIO = 2
# A matched file fits as well as is usual within this factor of a typical distance. That is the one which is found
# 1/n of the way through the sorted distances, with this n.
USUAL_DISTANCE_RATIO, USUAL_DISTANCE_DIVISOR = 4, 3

# --- Dumps: layouts ---

# A less usual layout for the whole dump must make this much more of a tensor fit.
LAYOUT_MARGIN = 0.5
# One tensor is read in another layout than the rest if that leaves less than this share of its distance.
LAYOUT_EXCEPTION_SHARE = 0.7
# The distance in a format's less usual layout is multiplied by the first number, and the second is added: a Transpose's
# output may be its input with channels last.
UNUSUAL_LAYOUT_RATIO, UNUSUAL_LAYOUT_OFFSET = 1.25, 3 * SAME_DISTANCE

# --- Dumps: truncated files, and dumps of another model ---

# A truncated file is recognized as the start of a tensor by at least, and at most, this many values.
MIN_HEAD_VALUES, MAX_HEAD_VALUES = 4, 256
# If more files than this fit nothing, this many layers with weights are tested for whether they turn any file into
# another. Trying each file in each place takes seconds from 20 files on, and over 40 s for 400.
MANY_UNMATCHED_FILES, TESTED_PRODUCTS = 16, 3
# That test needs the layers' inputs, so it is made only on a dump that has a file for one in this many tensors.
MAX_TENSORS_PER_FILE = 3
# Up to this many wrong shapes are never taken for another model's.
FEW_WRONG_SHAPES = 2

# --- Dumps: values that are printed as text ---

# The number of printed digits is told from this many characters at the start of a file.
DIGIT_SAMPLE_CHARACTERS = 1 << 14
# Values may happen to be short, as 0.5 is. So fewer digits than C prints count only in this many different values, and
# a fixed number of decimals only from this many on.
MIN_VALUES_FOR_FEW_DIGITS, MIN_DECIMALS = 256, 2
# This many different values, among this many at the start of a tensor, do not all fit a 16-bit format by chance.
MIN_DISTINCT_VALUES, FORMAT_SAMPLE_SIZE = 8, 4096
# A value fits such a format if it is within this many times the error of printing.
PRINTING_LEEWAY = 1.1
# That shows nothing unless the relative error of printing is this many times below float16's ulp, and the value is this
# many times the absolute error of printing. Otherwise any value would fit.
MIN_ULP_TO_PRINTING_ERROR, MIN_VALUE_TO_PRINTING_ERROR = 16, 2**14


# --- Dumps of a graph that a compiler has rewritten ---

# A compiler names a fused or moved tensor after one of its layers. A spelled-out LayerNorm has nine.
HINT_REACH = 16
# An array's distance from a tensor counts by this share if it has that tensor's name, and if its name only starts so.
NAMED_WEIGHT, HINTED_WEIGHT = 0.5, 0.9
# An array belongs to a later tensor if it is this many times nearer to that.
FUSED_GAIN = 1.2
# The later arrays decide for or against an array if it brings them this many times nearer to their replay, or further.
DECIDING_RATIO = 2
# Distances below this, which rounding to 8 bits gives, decide nothing.
ROUNDING_DISTANCE = 0.01
# This many readings of arrays are tried as a tensor that no array fits.
HINTED_GUESSES = 4
# An input is the given one, normalized, if the two are this near once each channel is standardized. float16 gives 1e-3.
NORMALIZED_DISTANCE = 2e-3
# Padding makes an array at most this many times as large: one channel in a block of 64.
MAX_PADDING = 64

# --- Recovering a device's quantization ---

# A dequantized value is this many float32 roundings from its grid at most, and this share of a step from a stated one.
GRID_ULPS, GRID_TOLERANCE = 2, 0.2
# A grid counts if chance would give it once in ten to this power.
MIN_GRID_EVIDENCE = 3
# Large values of a 16-bit float format lie on a grid too. Its small values do not: those below this many steps.
SMALL_CODE = 32
# A tensor shows that the device quantizes if it has this many different values, or this few if it is small.
MIN_GRID_LEVELS, MIN_RAW_LEVELS = 16, 4
# Whole numbers this near to golden, as a share of it, are rounded floats and not raw integers.
RAW_TOLERANCE = 0.02
# This many tensors, spread over the model, are looked at to tell whether it does.
GRID_VOTERS = 32
# A raw tensor's scale is fitted to this many of its values.
FITTED_VALUES = 1 << 15
# The RMS error, in steps, of a unit that is reproduced. On Rockchip's simulator the right scheme gives under 0.1, and
# float weights 0.3 to 2. For float outputs, it is this share of their RMS.
EXACT_STEPS, FLOAT16_FIT, FLOAT32_FIT = 0.25, 2.0**-9, 2.0**-20
# A scheme is proved if it leaves this many times less error than float weights, in an output of this many values.
SCHEME_GAIN, MIN_SCHEME_VALUES = 2.5, 64
# After this many units have proved a scheme, all schemes are tried only on weights of up to this many values, and
# never after this many searches have failed.
PROVING_UNITS, CHEAP_WEIGHTS, MAX_FAILED_SCHEME_SEARCHES = 2, 100_000, 8
# A unit has at most this many layers between its product and its quantizer. A bias and a spelled-out Gelu are six.
FUSED_LAYERS = 6
# Rounding weights to 4 bits is as coarse as a fault. Where no scheme fits, it must show in this many units.
MIN_UNITS_FOR_4_BITS = 3
# A tensor of zeros may be right if its values are below this: the step of a probability in 8 bits.
LEAST_STEP = 1 / 255
# Calibration clips outliers. A range is judged as the layer's error if it cuts off more than this share of a tensor,
# and that changes the next products' inputs by this share of their RMS.
MAX_CLIPPED_SHARE, CLIPPING_MATTERS = 0.25, 0.2
# A raw tensor's scale is fitted to this many later units if its own is off by this share of its spread and these steps.
READING_UNITS, FAR_OFF_SHARE, FAR_OFF_STEPS = 4, 0.1, 2
# A scale that was fitted to an inexact replay is taken to be off by this share at most.
MAX_SCALE_DOUBT = 1 / 255
# The fit to later units starts with changes of this share of the scale, and ends with this one.
FIRST_REACH, LAST_REACH = 0.25, 1e-3
# Tools clamp an attention mask to this before they quantize it.
QUANTIZED_MASK = -1e4
# A unit's bias is fitted to its log in this many rounds, if each channel has this many values.
BIAS_FIT_ROUNDS, MIN_VALUES_PER_BIAS = 3, 4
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
# Labels, classes or detections are ruined if over half of them change, and at least this many: a few may be ties.
LEAST_CHANGED = 4
# Channels are a part of their own if all others are this many times larger: one 8-bit scale leaves them 3 bits.
# They must be this share of the channels, since a few may be nearly dead.
CHANNEL_GAP, SMALL_CHANNELS_SHARE = 32.0, 0.2

# --- Reasons ---

# Inputs are unlike the calibration data if this share of their values is clipped, or if they span less than this share
# of the quantizer's range. A symmetric power-of-two scale uses over a quarter of its range on positive values.
CLIPPED_INPUTS, UNUSED_RANGE = 0.05, 0.125
# An activation is lost if leaving it out of the float layer takes away this share of the layer's local error.
LOST_ACTIVATION_SHARE = 0.9
# The runs of the float model that look for the costliest layer anywhere. Then only the costliest stretch is halved.
COST_RUNS = 12

# --- Exports from PyTorch ---

# A model's tensor equals a module's if their RMS difference is within this many ulps: in float32, and in a 16-bit
# format, where only the weights were rounded. Two right kernels differ by up to 10 ulps on sums of thousands of terms.
EQUAL_ULPS, EQUAL_NARROW_ULPS = 40, 2
# A difference is reported only if it is this much larger, since the inputs may be off by what counts as equal.
DEPARTURE_MARGIN_DB = 8.0
# A tensor that leads to no wrong output is tried only against a value of the module that is at least this near.
NEAR_DB = 30.0
# Tensors are first compared on this many values, and then in full with the few nearest.
SKETCH_VALUES, NEAREST_OPERATIONS = 128, 3
# The tensors that are tried as the first wrong one, the module's values for each, and the nodes that are run on each
# value. Attention, the largest operator that exporters split, takes about 30 nodes.
MOST_SUSPECTS, TRIED_OPERATIONS, FOLLOWING_NODES = 64, 8, 48
# The search ends after this many wrong places, because the model is run again after each.
MOST_DEPARTURES = 32

# --- Steps ---

# Two tokens are tied if their logits are within this many times the RMS error of a logit. The difference of two
# errors has √2 times that RMS, and passes 4 times its own RMS once in 16,000.
TIE_NOISE = 6.0

# --- Remedies ---

# A remedy for an unusable model aims this far above the limit, so that the result is not barely usable.
USABLE_MARGIN_DB = 3.0
# Layers are chosen with this margin, because other kernels round differently.
KERNEL_MARGIN_DB = 0.3
# A change to the quantization is kept only if it gains this much: less is within the scatter between samples.
WORTHWHILE_DB = 0.5
# A tensor stays in float32 if it comes within this factor of float16's largest value, since other inputs go further.
FLOAT16_HEADROOM = 2.0
# The worst samples, which rank the layers, and those that choose among them. A metric sees more: it moves in jumps.
RANKING_SAMPLES, SEARCHED_SAMPLES, METRIC_SAMPLES = 2, 8, 256
# The search starts with this many of the costliest layers, and doubles that number until they are enough.
FIRST_RANKED = 8
# If estimates ask for more than a few layers, the gains of this many sets of layers are measured, each with a run.
FEW_LAYERS, MEASURED_MOVES = 3, 8
# A set that shows no gain on its own keeps this share of its estimate, since it may still gain beside others.
LEAST_GAIN = 0.01
# A layer that only moves or chooses values counts as this share of a layer in float: it has next to no arithmetic.
EXACT_LAYER_WEIGHT = 0.25
# A plan that fails its confirmation is followed by one that is at most this much better, however much was missing.
LARGEST_STEP_DB = 10.0
# Calibration by percentile keeps this share of the values unclipped, which still clips only the far tail.
KEPT_SHARE = 0.9999
# Equalizing one pair of layers disturbs the next. The factors of a chain of three settle within this many rounds.
EQUALIZING_ROUNDS = 8
# One sample in this many is held out: it does not calibrate, and confirms the remedy.
HELD_OUT_EVERY = 4
