"""Files of weights alone, MATLAB files and NNet files, against NumPy."""

from contextlib import suppress
from functools import partial

import h5py
import numpy as np
import pytest
import safetensors.torch
import scipy.io
import torch

import lipscope as ls

random = np.random.default_rng(0)
SIZES = [3, 5, 4, 2]
WEIGHTS = [random.standard_normal(shape) for shape in zip(SIZES[1:], SIZES)]
BIASES = [random.standard_normal(size) for size in SIZES[1:]]
X = random.standard_normal(3)


def truth(x=X, weights=WEIGHTS, biases=BIASES):
    for weight, bias in zip(weights[:-1], biases):
        x = np.maximum(weight @ x + bias, 0)
    return weights[-1] @ x + biases[-1]


def state(*names, weights=WEIGHTS, biases=BIASES):
    return {
        f"{name}.{role}": torch.tensor(a)
        for name, *pair in zip(names, weights, biases)
        for role, a in zip(("weight", "bias"), pair)
    }


@pytest.mark.parametrize(
    "names",
    [
        ("net.8", "net.10", "net.12"),
        ("0.0", "1.0", "2"),
        ("fc1", "fc2", "out"),
        ("input_layer", "hidden.0", "output_layer"),
    ],
)
def test_layers_go_in_the_order_of_their_numbers(names, tmp_path):
    safetensors.torch.save_file(state(*names), tmp_path / "model.safetensors")
    torch.save({"epoch": 3, "model": state(*names)}, tmp_path / "model.pt")
    for source in tmp_path / "model.safetensors", tmp_path / "model.pt", state(*names):
        net = ls.load(source, activation="relu")
        assert net(X) == pytest.approx(truth())
        assert "Assumed chain: 3 ->" in net.source.notes[0]
        with pytest.raises(ls.InputError, match="--activation"):
            ls.load(source)


def test_bfloat16(tmp_path):
    weight = torch.tensor(WEIGHTS[0]).bfloat16()
    safetensors.torch.save_file({"weight": weight}, tmp_path / "model.safetensors")
    assert (ls.load(tmp_path / "model.safetensors").jacobian(X) == weight.double().numpy()).all()


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("names", ["W{} b{}", "dense_{}/kernel:0 dense_{}/bias:0", "fc{}_w fc{}_b", None])
def test_numpy_archives(names, flipped, tmp_path):
    arrays = [array for weight, bias in zip(WEIGHTS, BIASES) for array in (weight.T if flipped else weight, bias)]
    keys = (
        [name.format(index) for index in range(3) for name in names.split()]
        if names
        else [f"arr_{i}" for i in range(6)]
    )
    np.savez(tmp_path / "model.npz", **dict(zip(keys, arrays)))
    assert ls.load(tmp_path / "model.npz", activation="relu")(X) == pytest.approx(truth())


def test_square_weights_need_their_orientation():
    weight = random.standard_normal((3, 3))
    with pytest.raises(ls.InputError, match="--transposed"):
        ls.load({"W0": weight})
    assert ls.load({"W0": weight}, transposed=True)(X) == pytest.approx(X @ weight)
    assert ls.load({"kernel": weight})(X) == pytest.approx(X @ weight)
    assert ls.load({"weight": weight})(X) == pytest.approx(weight @ X)


@pytest.mark.parametrize(
    ("names", "listed"),
    [
        (["trunk.0", "trunk.2", "policy", "value"], ["trunk", "policy", "value"]),
        (["fc1", "fc2", "head", "out"], ["fc", "head", "out"]),
        (["q1.0", "q1.2", "q2.0", "q2.2"], ["q1", "q2"]),
        (["nets.0.0", "nets.0.2", "nets.1.0", "nets.1.2"], ["nets.0", "nets.1"]),
    ],
)
def test_heads_and_networks_are_not_chained_even_if_their_shapes_fit(names, listed):
    weights, biases = random.standard_normal((4, 3, 3)), random.standard_normal((4, 3))
    arrays = state(*names, weights=weights, biases=biases)
    with pytest.raises(ls.InputError, match="several") as caught:
        ls.load(arrays, activation="relu")
    assert all(f"--prefix {prefix!r}" in str(caught.value) for prefix in listed)
    net = ls.load(arrays, activation="relu", prefix=[listed[0], names[3]])
    assert net(X) == pytest.approx(truth(X, weights[[0, 1, 3]], biases[[0, 1, 3]]))
    assert f"left out: {names[2]}.weight" in net.source.notes[-1]


def test_a_prefix_does_not_split_a_name():
    arrays = state("actor.0", "actor.1", "actor.10") | state("actor_target.0")
    assert ls.load(arrays, prefix="actor", activation="relu")(X) == pytest.approx(truth())
    assert ls.load(arrays, prefix="actor.1").output_size == 4


@pytest.mark.parametrize(
    "layer", [torch.nn.BatchNorm1d(3), torch.nn.LayerNorm(3), torch.nn.PReLU(), torch.nn.Conv1d(3, 3, 1)]
)
def test_other_layers_are_not_skipped(layer):
    with pytest.raises(ls.ModelError, match=r"1\.weight"):
        ls.load(
            torch.nn.Sequential(torch.nn.Linear(3, 3), layer, torch.nn.Linear(3, 1)).state_dict(), activation="relu"
        )


def cell(arrays):
    entries = np.empty(len(arrays), object)
    entries[:] = list(arrays)
    return entries


def save_version_73(path, variables):
    """As MATLAB does: HDF5 after a header, with reversed axes, and references for cells."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, entries in variables.items():
            references = []
            for index, entry in enumerate(entries):
                values = np.uint16([list(map(ord, entry))]) if isinstance(entry, str) else np.atleast_2d(entry)
                dataset = file.create_dataset(f"#refs#/{name}{index}", data=values.T)
                dataset.attrs["MATLAB_class"] = np.bytes_("char" if isinstance(entry, str) else "double")
                references.append([dataset.ref])
            file.create_dataset(name, data=references, dtype=h5py.ref_dtype)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("save", [scipy.io.savemat, partial(scipy.io.savemat, do_compression=True), save_version_73])
def test_matlab_layouts(save, tmp_path):
    path = tmp_path / "model.mat"
    save(path, {"W": cell(WEIGHTS), "b": cell(BIASES), "act_fcns": cell(["poslin", "relu", "purelin"])})
    assert ls.load(path)(X) == pytest.approx(truth())
    save(path, {"weights": cell(WEIGHTS)})
    assert ls.load(path, activation="relu")(X) == pytest.approx(truth(biases=[0, 0, 0]))
    save(path, {"W": cell(WEIGHTS), "b": cell(BIASES), "act_fcns": cell(["relu", "relu", "relu", "tanh"])})
    with pytest.raises(ls.InputError, match="4 activations for 3 layers"):
        ls.load(path)


def test_damaged_matlab_files_are_read_or_refused(tmp_path):
    path = tmp_path / "model.mat"
    scipy.io.savemat(path, {"W": cell(WEIGHTS[:1]), "b": cell(BIASES[:1]), "act_fcns": "relu", "other": {"a": 1j}})
    content = path.read_bytes()
    assert "left out: other" in ls.load(path).source.notes[0]
    for place in range(124, len(content), 4):
        path.write_bytes(content[:place] + b"\x0e\x08" + content[place + 2 :])
        with suppress(ls.LipscopeError):
            ls.load(path)


def nnet(header=("-1,-1,-1,", "1,1,9,", "0.5,0,0,7,", "100,2,3,5,")):
    rows = [row for weight, bias in zip(WEIGHTS, BIASES) for row in (*weight, *bias[:, None])]
    body = [",".join(map(str, row)) + "," for row in rows]
    return "\n".join(["// A comment", "3,3,2,5,", "3,5,4,2,", "0,", *header, *body]) + "\n"


@pytest.mark.parametrize(
    "restyle", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), lambda text: text.replace(",", " ")]
)
def test_nnet_is_in_physical_units_within_its_limits(restyle, tmp_path):
    (tmp_path / "model.nnet").write_text(restyle(nnet()), "utf-8")
    net, x = ls.load(tmp_path / "model.nnet"), np.array([0.2, -4, 3])
    assert net(x) == pytest.approx(5 * truth((np.array([0.2, -1, 3]) - [0.5, 0, 0]) / [100, 2, 3]) + 7)
    assert net.fused[1].activation.name == "clip"
    assert ls.load(tmp_path / "model.nnet", input="normalised", output="layer3")(x) == pytest.approx(truth(x))


def test_nnet_with_a_header_of_zeros(tmp_path):
    (tmp_path / "model.nnet").write_text(nnet(["0"] * 4))
    assert ls.load(tmp_path / "model.nnet")(X) == pytest.approx(truth())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (nnet()[:-40], "cut short"),
        (nnet() + "1,\n", "after the last layer"),
        (nnet().replace("3,5,4,2", "3,5,2"), "Line 3"),
        (nnet().replace("3,5,4,2", "3,999999999,4,2"), "limit"),
        (nnet().replace("100,2", "0,2"), "nonzero range"),
        (nnet().replace("0.5,0,0", "0,5,0,0"), "Line 7"),
        (nnet().replace("1,1,9", "1,one,9"), "Line 6"),
    ],
    ids=range(7),
)
def test_bad_nnet(text, message, tmp_path):
    (tmp_path / "model.nnet").write_text(text)
    with pytest.raises(ls.ModelError, match=message):
        ls.load(tmp_path / "model.nnet")
