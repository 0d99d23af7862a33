"""The numbers that decide whether a model is usable, why it is not, and how far a remedy searches.

docs/figures.md has what working and ruined models reach.
"""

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
# The samples that rank the layers, and those that choose among them. A user's metric sees more, as it moves in jumps.
RANKING_SAMPLES, SEARCHED_SAMPLES, METRIC_SAMPLES = 2, 8, 256
# The search starts with this many of the costliest layers, and doubles that number until they are enough.
FIRST_RANKED = 4
# A plan that fails its confirmation is followed by one that is at most this much better, however much was missing.
LARGEST_STEP_DB = 10.0
# Calibration by percentile keeps this share of the values unclipped, which still clips only the far tail.
KEPT_SHARE = 0.9999
# Equalizing one pair of layers disturbs the next. The factors of a chain of three settle within this many rounds.
EQUALIZING_ROUNDS = 8
# One sample in this many is held out: it neither calibrates nor chooses, and confirms the remedy.
HELD_OUT_EVERY = 4
