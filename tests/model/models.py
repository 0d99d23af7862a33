"""Small models in the forms that users have."""

import numpy as np
import onnx
from onnx import numpy_helper

OPSETS = '"" : 21, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1'


def parse(text, ir=10, opsets=OPSETS, **weights):
    model = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{opsets}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def accused(result):
    return [finding.layers for finding in result.findings]


def chain():
    return parse(
        """chain (float[N, 32] x) => (float[N, 64] y) {
            [dense] a = MatMul(x, w)  [squash] b = Tanh(a)  [mix] y = Mul(a, b) }""",
        w=normal(32, 64),
    )


def qdq():
    return parse(
        """qdq (float[N, 32] x) => (float[N, 64] y) <float s = {0.05}, uint8 z = {128}, float ws = {0.002}> {
            [enter] xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)  wd = DequantizeLinear(w, ws, z)
            [dense] a = MatMul(xd, wd)  aq = QuantizeLinear(a, s, z)  ad = DequantizeLinear(aq, s, z)
            [sum] b = Add(ad, ad)  [relu] c = Relu(b)  cq = QuantizeLinear(c, s, z)
            [leave] y = DequantizeLinear(cq, s, z) }""",
        w=np.random.default_rng(0).integers(0, 256, (32, 64), np.uint8),
    )


def _through(kind):
    return parse(f"""g ({kind}[2, 3] x) => ({kind}[2, 3] y, float[2, 3] b) {{
        a = Cast<to = 1>(x)  b = Abs(a)  c = CastLike(b, x)  d = Cast<to = 1>(c)  y = CastLike(d, x) }}""")


def _old():
    text = "g (float[1, 32] x, float[32, 64] w, float[64] c) => (float[1, 64] y) { a = MatMul(x, w)  y = Add(a, c) }"
    return parse(text, ir=3, opsets='"" : 8', w=normal(32, 64), c=normal(64))


def _sparse():
    model = parse("g (float[4] x) => (float[4] y) { a = Add(x, w)  y = Tanh(a) }")
    values, indices = numpy_helper.from_array(normal(2), "w"), numpy_helper.from_array(np.array([0, 3]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    return model


TEXTS = {
    "qoperator": """g (float[2, 2] x) => (float[2, 2] y) <float s = {0.1}, uint8 z = {9}, uint8[2, 2] w = {1,20,9,14}> {
        q = QuantizeLinear(x, s, z)  a = QLinearMatMul(q, s, z, w, s, z, s, z)
        b = com.microsoft.QLinearAdd(a, s, z, q, s, z, s, z)  y = DequantizeLinear(b, s, z) }""",
    "if": """g (float[4] x, bool c) => (float[4] y) { a = Tanh(x)
        b = If<then_branch = t () => (float[4] p) { p = Neg(a) }, else_branch = e () => (float[4] q) { q = Exp(a) }>(c)
        y = Abs(b) }""",
    "loop": """g (float[4] x) => (float[4] y, float[3, 4] all) <int64 n = {3}, bool go = {1}> { a = Tanh(x)
        b, all = Loop<body = body (int64 i, bool c, float[4] v) => (bool d, float[4] u, float[4] t) {
            d = Identity(c)  u = Add(v, a)  t = Neg(u) }>(n, go, x)
        y = Abs(b) }""",
    "scan": """g (float[4] x, float[3, 4] rows) => (float[4] y) {
        a, b = Scan<num_scan_inputs = 1, body = body (float[4] v, float[4] r) => (float[4] u, float[4] t) {
            u = Add(v, r)  t = Neg(u) }>(x, rows)
        y = Abs(a) }""",
    "function": """g (float[4] x) => (float[4] y) { a = local.Twice(x)  y = local.Twice(a) }
        <domain: "local", opset_import: ["" : 21]> Twice (p) => (q) { r = Tanh(p)  q = Add(r, r) }""",
    "contrib": "g (float[N, 4] x) => (float[N, 4] y) { a = com.microsoft.Gelu(x)  y = com.microsoft.FastGelu(a) }",
    "unsorted": "g (float[4] x) => (float[4] y) { y = Add(a, b)  b = Neg(a)  a = Tanh(x) }",
    "duplicate-names": "g (float[4] x) => (float[4] y) { [n] a = Tanh(x)  [n] b = Neg(a)  [n_1] y = Exp(b) }",
    "input-as-output": "g (float[4] x) => (float[4] x, float[4] y) { a = Tanh(x)  y = Neg(a) }",
    "constant-outputs": """g (float[2] x) => (float[2] w, float[2] k, float[2] y) <float[2] w = {1, 2}> {
        k = Constant<value = float[2] {3, 4}>()  a = Add(x, w)  y = Mul(a, k) }""",
    "repeated-output": "g (float[4] x) => (float[4] y, float[4] y) { a = Tanh(x)  y = Neg(a) }",
    "unused": "g (float[4] x, float[4] spare) => (float[4] y) { dead = Exp(x)  a = Tanh(x)  y = Neg(a) }",
    "no-inputs": "g () => (float[2] y) <float[2] w = {1, 2}> { y = Tanh(w) }",
    "scalar": "g (float x) => (float y) { a = Tanh(x)  y = Neg(a) }",
    "empty": "g (float[0, 4] x) => (float[0, 4] y) { a = Tanh(x)  y = Neg(a) }",
    "data-dependent-shape": "g (float[9] x) => (int64[1, K] y) { a = Relu(x)  b = NonZero(a)  y = Neg(b) }",
    "strings": "g (string[3] x) => (string[3] y) { a = StringConcat(x, x)  y = StringConcat(a, x) }",
    "sequences": """g (seq(float[2]) x) => (seq(float[2]) y) <int64 i = {0}> {
        a = SequenceAt(x, i)  b = Neg(a)  c = SequenceInsert(x, b)  y = SequenceErase(c, i) }""",
    "optional": "g (optional(float[2]) x) => (float[2] y) { a = OptionalGetElement(x)  y = Neg(a) }",
    "inner-optional": "g (float[2] x) => (float[2] y) { a = Optional(x)  b = OptionalGetElement(a)  y = Neg(b) }",
    "zipmap": """g (float[2, 3] x) => (seq(map(int64, float)) y) {
        a = Softmax(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 5, 6]>(a) }""",
}
TYPES = ["float16", "bfloat16", "double", "float8e4m3fn", "float8e5m2", "int4", "uint4", "int64", "uint8", "bool"]
FORMS = {
    "chain": chain(),
    "qdq": qdq(),
    "ir3": _old(),
    "sparse-weight": _sparse(),
    "weight-as-output": parse("g (float[2000] x) => (float[2000] w, float[2000] y) { y = Add(x, w) }", w=normal(2000)),
    **{name: parse(text) for name, text in TEXTS.items()},
    **{kind: _through(kind) for kind in TYPES},
}
