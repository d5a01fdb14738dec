"""Generators for the `ai.onnx.ml` operators, which scikit-learn's and the boosting libraries' converters write."""

import numpy as np
from onnx.numpy_helper import from_array

from tests.support.operator_cases import generates

ML = "ai.onnx.ml."
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")


def listed(d, count):
    return d.floats(count).tolist()


def rows(d):
    return (d.floats(6, 3) * 2).astype(d.pick("float32", "float32", "float64", "int64"))


@generates(f"{ML}Binarizer {ML}Normalizer {ML}Scaler", 1)
def preprocessing(d):
    count = d.pick(1, 3)
    attributes = {
        "Binarizer": d.some(threshold=1.0),
        "Normalizer": {"norm": d.pick("MAX", "L1", "L2")},
        "Scaler": {"offset": listed(d, count), "scale": listed(d, count)},
    }
    return [rows(d)], attributes[d.op.removeprefix(ML)]


@generates(f"{ML}Imputer", 1)
def imputer(d):
    missing = d.pick(np.nan, 0.0)
    x = np.where(d.floats(4, 3) > 0, missing, d.floats(4, 3))
    return [x], {"imputed_value_floats": listed(d, d.pick(1, 3)), "replaced_value_float": missing}


@generates(f"{ML}ArrayFeatureExtractor", 1)
def extractor(d):
    return [d.floats(*d.shape(0, 2), 4), d.ints(0, 3, *d.shape(1, 2))], {}


@generates(f"{ML}FeatureVectorizer", 1)
def vectorizer(d):
    return [d.floats(2, 3), d.floats(2, 2)], {"inputdimensions": d.numbers(2, 3, 2)}


@generates(f"{ML}OneHotEncoder", 1)
def encoder(d):
    return [d.ints(0, 4, *d.shape(1, 2), dtype=d.pick("int64", "float32"))], {"cats_int64s": [3, 0, 2]}


@generates(f"{ML}LabelEncoder", 2, 4)
def label_encoder(d):
    attributes = {"keys_int64s": [3, 0], "values_floats": listed(d, 2)} | d.some(default_float=7.0)
    return [d.ints(0, 4, *d.shape())], attributes


@generates(f"{ML}LinearRegressor", 1)
def linear_regressor(d):
    count = d.number(1, 3)
    attributes = {"targets": count, "coefficients": listed(d, 3 * count)}
    return [rows(d)], attributes | d.some(intercepts=listed(d, count), post_transform=d.pick(*TRANSFORMS[:4]))


@generates(f"{ML}LinearClassifier", 1)
def linear_classifier(d):
    count = d.number(1, 3)
    attributes = {"coefficients": listed(d, 3 * count), "intercepts": listed(d, count)}
    attributes |= {"classlabels_ints": [4, 7, 9][: max(count, 2)], "post_transform": d.pick(*TRANSFORMS[:4])}
    return [rows(d)], attributes, 2


def svm_kernel(d):
    return {"kernel_type": d.pick("LINEAR", "POLY", "RBF", "SIGMOID"), "kernel_params": [0.2, 0.5, 2.0]}


@generates(f"{ML}SVMRegressor", 1)
def svm_regressor(d):
    count = d.pick(0, 4)
    attributes = svm_kernel(d) | {"n_supports": count, "coefficients": listed(d, count or 3), "rho": listed(d, 1)}
    if count:
        attributes["support_vectors"] = listed(d, 3 * count)
    return [d.floats(6, 3)], attributes | d.some(one_class=d.flag())


@generates(f"{ML}SVMClassifier", 1)
def svm_classifier(d):
    classes = d.number(2, 4)
    pairs = classes * (classes - 1) // 2
    attributes = svm_kernel(d) | {
        "classlabels_ints": [4, 7, 9, 11][:classes],
        "vectors_per_class": [2] * classes,
        "support_vectors": listed(d, 6 * classes),
        "coefficients": listed(d, 2 * classes * (classes - 1)),
        "rho": listed(d, pairs),
    }
    if d.flag():
        attributes |= {"prob_a": listed(d, pairs), "prob_b": listed(d, pairs)}
    return [d.floats(6, 3)], attributes | d.some(post_transform=d.pick(*TRANSFORMS[:3])), 2


def stumps(d, prefix, columns, positive):
    """Three trees of one branch and two leaves, each with a weight for each of `columns`."""
    modes = [f"BRANCH_{d.pick('LEQ', 'LT', 'GTE', 'GT', 'EQ', 'NEQ')}" for _ in range(3)]
    votes = [(tree, leaf, column) for tree in range(3) for leaf in (1, 2) for column in columns]
    weights = d.rng.uniform(0.01 if positive else -1, 0.33, len(votes))
    return {
        "nodes_treeids": [0, 0, 0, 1, 1, 1, 2, 2, 2],
        "nodes_nodeids": [0, 1, 2] * 3,
        "nodes_modes": [each for mode in modes for each in (mode, "LEAF", "LEAF")],
        "nodes_featureids": d.numbers(0, 2, 9),
        "nodes_values": [float(x) for x in d.numbers(-1, 1, 9)],
        "nodes_truenodeids": [1, 0, 0] * 3,
        "nodes_falsenodeids": [2, 0, 0] * 3,
        **d.some(nodes_missing_value_tracks_true=d.numbers(0, 1, 9)),
        **{f"{prefix}_{key}": [vote[at] for vote in votes] for at, key in enumerate(("treeids", "nodeids", "ids"))},
        f"{prefix}_weights": weights.tolist(),
        "post_transform": d.pick(*TRANSFORMS[:4]),
    }


def rows_with_gaps(d):
    return np.where(d.floats(12, 3) > 1, np.nan, d.floats(12, 3).round())


@generates(f"{ML}TreeEnsembleRegressor", 1, 3)
def tree_regressor(d):
    count = d.number(1, 2)
    attributes = stumps(d, "target", range(count), d.flag()) | {"n_targets": count}
    optional = d.some(base_values=listed(d, count), aggregate_function=d.pick("SUM", "AVERAGE", "MIN", "MAX"))
    return [rows_with_gaps(d)], attributes | optional


@generates(f"{ML}TreeEnsembleClassifier", 1, 3)
def tree_classifier(d):
    classes, columns = d.pick((2, [0]), (2, [0]), (2, [1]), (2, [0, 1]), (3, [0, 1, 2]))
    attributes = stumps(d, "class", columns, d.flag())
    attributes["classlabels_int64s"] = d.pick([0, 1, 2], [4, 7, 9])[:classes]
    return [rows_with_gaps(d)], attributes | d.some(base_values=listed(d, d.pick(len(columns), classes))), 2


@generates(f"{ML}TreeEnsemble", 5)
def tree_ensemble(d):
    attributes = {
        "tree_roots": [0, 1],
        "nodes_featureids": d.numbers(0, 2, 2),
        "nodes_modes": from_array(d.ints(0, 5, 2, dtype="uint8")),
        "nodes_splits": from_array(d.floats(2).round()),
        "nodes_trueleafs": [1, 1],
        "nodes_falseleafs": [1, 1],
        "nodes_truenodeids": [0, 2],
        "nodes_falsenodeids": [1, 3],
        "nodes_missing_value_tracks_true": d.numbers(0, 1, 2),
        "leaf_targetids": d.numbers(0, 1, 4),
        "leaf_weights": from_array(d.floats(4)),
        "n_targets": 2,
    }
    # ONNX Runtime swaps the transforms 1 and 2, against the specification.
    return [rows_with_gaps(d)], attributes | d.some(aggregate_function=d.number(0, 3), post_transform=d.pick(0, 3))
