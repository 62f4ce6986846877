"""Real files from many exporters."""

import numpy as np
import pytest
from formats.onnx_graphs import oracle

import lipscope as ls

NOT_FOR_ONNXRUNTIME = ("arch_cartpole_matlab.onnx", "flux_small.onnx")


def test_onnx_files_match_onnxruntime(shared):
    for path in sorted((shared / "models").glob("*.onnx")):
        net = ls.load(path)
        assert not any("not compared" in note for note in net.source.notes), path
        if path.name not in NOT_FOR_ONNXRUNTIME:
            x = np.random.default_rng(0).standard_normal(net.input_size)
            assert net(x) == pytest.approx(oracle(path, x), rel=1e-4, abs=1e-4), path


@pytest.mark.parametrize(
    ("name", "options", "sizes"),
    [
        ("cartpole_dummy_header.nnet", {}, (4, 48, 2)),
        ("controller_nnv_style.mat", {}, (4, 61, 1)),
        ("controller_4d_weights.mat", {}, (4, 301, 1)),
        ("sdf_fox_relu.npz", {}, (3, 256, 1)),
        ("keras2_sigmoid.h5", {}, (2, 2, 3)),
        ("keras3_sigmoid_softplus.keras", {}, (1, 301, 1)),
        ("lipsdp_mnist.mat", {"activation": "relu"}, (784, 50, 10)),
        ("mnist_dfdx.safetensors", {"activation": "relu"}, (784, 672, 10)),
        ("lyapunov_and_controller.pth", {"activation": "relu", "prefix": "lyapunov"}, (2, 80, 1)),
    ],
)
def test_other_files_load_or_ask_for_what_they_do_not_record(shared, name, options, sizes):
    net = ls.load(shared / "models" / name, **options)
    assert (net.input_size, net.neurons, net.output_size) == sizes
    for missing in options:
        with pytest.raises(ls.LipscopeError, match=f"--{missing}"):
            ls.load(shared / "models" / name, **{key: value for key, value in options.items() if key != missing})


def test_a_nnet_file_matches_its_authors_export_in_physical_units(shared):
    net, x = ls.load(shared / "models" / "acasxu_testnetwork.nnet"), np.array([5000, 1, -2, 300, 400])
    assert net(x) == pytest.approx(oracle(shared / "models" / "acasxu_nnet2onnx.onnx", x), rel=1e-3)
