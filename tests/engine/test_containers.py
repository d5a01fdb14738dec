"""Holds sequences, optionals and strings against ONNX Runtime. A run has them only between its tensors."""

import numpy as np
import onnx.parser
import pytest

from tests.support.documents import run
from tests.support.operator_cases import CASES_EACH, Dice, runtime_outputs

WORDS = '["", "a", "The", "the cat", " a  b ", "a,b,,c", "Éa", "12"]'
# Each has the fields of `fields` to fill in, and writes `y`. `x` holds floats, and `words` strings.
PIECES = "s = SplitToSequence<axis={axis}, keepdims={flag}>(x)"
JOINED = "y = ConcatFromSequence<axis=0, new_axis={other_flag}>(t)"
NUMBERED = "y = ai.onnx.ml.LabelEncoder<keys_strings={known}, values_int64s={numbers}, default_int64=-7>(t)"
BODIES = {
    "split and join": f"{PIECES} t = Identity(s) {JOINED}",
    "split by a size": "s = SplitToSequence<axis={axis}>(x, two) y = SequenceAt(s, at)",
    "split by sizes": "s = SplitToSequence<axis={axis}, keepdims={flag}>(x, sizes) y = SequenceAt(s, at)",
    "length": f"{PIECES} y = SequenceLength(s)",
    "erase": f"{PIECES} t = SequenceErase(s, at) {JOINED}",
    "erase the last": f"{PIECES} t = SequenceErase(s) {JOINED}",
    "insert": f"n = Neg(x) a = Abs(x) s = SequenceConstruct(x, n) t = SequenceInsert(s, a, place) {JOINED}",
    "append": f"s = SequenceEmpty() t = SequenceInsert(s, x) {JOINED}",
    "stack": "n = Neg(x) s = SequenceConstruct(x, n) y = ConcatFromSequence<axis={axis}, new_axis={flag}>(s)",
    "map": f"{PIECES} t = SequenceMap<body=b(float[] e) => (float[] f) {{{{f = Neg(e)}}}}>(s) {JOINED}",
    "optional": "o = Optional(x) y = OptionalGetElement(o)",
    "present": "o = Optional(x) y = OptionalHasElement(o)",
    "absent": "o = Optional<type=float[2]>() y = OptionalHasElement(o)",
    "match": 'y = RegexFullMatch<pattern="{pattern}">(words)',
    "concatenate": f"t = StringConcat(words, words) {NUMBERED}",
    "count parts": "t, y = StringSplit<{splitting}>(words)",
    "parts": f"t, n = StringSplit<{{splitting}}>(words) {NUMBERED}",
    "normalize": f"""t = StringNormalizer<case_change_action="{{case}}", is_case_sensitive={{flag}}, locale="C.UTF-8",
        stopwords=["the", "a"]>(words) {NUMBERED}""",
    "number categories": "y = ai.onnx.ml.CategoryMapper<cats_strings={known}, cats_int64s={numbers}>(words)",
    "name numbers": f"t = ai.onnx.ml.CategoryMapper<cats_strings={{known}}, cats_int64s={{numbers}}>(ids) {NUMBERED}",
    "one hot": "y = ai.onnx.ml.OneHotEncoder<cats_strings={known}>(words)",
    "count words": """y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0,
        ngram_counts=[0], ngram_indexes=[0, 1], pool_strings=["a", "The"]>(words)""",
    "through text": "t = Cast<to=8>(x) y = Cast<to=1>(t)",
}
KNOWN = ["", "a", "b", "c", "A", "The", "the", "THE", "cat", "aa", "1212", "éa", "ÉA", "THE CAT", "_Unused", "b,,c"]


def fields(d):
    return {
        "axis": d.number(-2, 1),
        "flag": d.flag(),
        "other_flag": d.flag(),
        "pattern": d.pick("a.*", "[0-9]+", "(?i)the.*", ".a", ""),
        "splitting": d.pick('delimiter=","', 'delimiter=" "', 'delimiter=""') + d.pick("", ", maxsplit=1"),
        "case": d.pick("LOWER", "UPPER", "NONE"),
        "known": str(KNOWN).replace("'", '"'),
        "numbers": list(range(len(KNOWN))),
    }


def model_of(body, d):
    return onnx.parser.parse_model(f"""<ir_version:10, opset_import:["":21, "ai.onnx.ml":4]>
        g(float[5, 5] x, int64[4] ids, int64 at, int64 place) => (y)
        <int64 two = {{2}}, int64[3] sizes = {{1, 3, 1}}> {{
            all = Constant<value_strings={WORDS}>()
            words = Gather(all, ids)
            {body.format(**fields(d))}
        }}""")


@pytest.mark.parametrize("name", BODIES)
def test_matches_onnx_runtime(name):
    for seed in range(CASES_EACH):
        d = Dice(seed, name, [21])
        model = model_of(BODIES[name], d)
        feeds = {"x": d.floats(5, 5), "ids": d.ints(0, 7, 4), "at": d.ints(-3, 2), "place": d.ints(-2, 2)}
        expected = runtime_outputs(model, feeds)[0]
        np.testing.assert_allclose(run(model, **feeds)["y"], expected, 1e-6, err_msg=f"seed {seed}", strict=True)
