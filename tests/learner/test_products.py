import pytest
import torch
from parts import Rig
from pronk.learner import products, trainer
from torch.testing import assert_close


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("sides", [(3, 4, 5), (64, 64, 1024), (2, 2048, 1000), (1, 128, 40_000)])
def test_a_product_is_the_same_by_either_library_in_any_layout(onednn, sides, monkeypatch):
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    calls, by_onednn = [], products._by_onednn
    monkeypatch.setattr(products, "onednn_is_faster", lambda: onednn)
    monkeypatch.setattr(products, "_LEAST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(products, "_by_onednn", lambda a, b: calls.append(1) or by_onednn(a, b))

    def layouts(rows, columns):
        x = torch.randn(rows, columns)
        return x, x.T.contiguous().T, x.repeat(2, 2)[:rows, :columns]

    plus = torch.randn(sides[0], 1)
    for a in layouts(*sides[:2]):
        for b in layouts(*sides[1:]):
            exact = (a.double() @ b.double()).float()
            assert_close(products.product(a, b), exact, atol=1e-3, rtol=0)
            assert_close(products.product(a, b, plus=plus), exact + plus, atol=1e-3, rtol=0)
    assert len(calls) == 18 * onednn


def test_an_operator_that_is_missing_or_wrong_is_not_used(monkeypatch):
    monkeypatch.setattr(products, "_ops", None)
    assert not products._onednn_agrees()
    monkeypatch.setattr(products, "_by_onednn", lambda a, b: a @ b.T)
    assert not products._onednn_agrees()


def test_products_that_round_to_bf16_are_not_used(monkeypatch):
    monkeypatch.setattr(products, "_by_onednn", lambda a, b: a.bfloat16().float() @ b)
    assert not products._onednn_agrees()


@pytest.mark.parametrize("onednn", [False, True])
def test_tanh_is_the_same_either_way(onednn, monkeypatch):
    monkeypatch.setattr(products, "onednn_is_faster", lambda: onednn)
    x = torch.cat([torch.linspace(-12, 12, 1001), torch.tensor([0, -1e38, 3e38, torch.inf])])
    assert_close(products.tanh_(x.clone()).double(), x.double().tanh(), atol=3e-7, rtol=0)


def test_a_transformer_trains_alike_by_either_library_and_leaves_the_switch_as_it_was(monkeypatch):
    if not products._onednn_agrees():
        pytest.skip("oneDNN is missing here, or rounds to bf16")
    rig, switch = Rig("CartPole-v1", memory="transformer", epochs=1), torch.backends.mkldnn.matmul
    data, before, found, seen = rig.unroll(), switch.fp32_precision, [], []
    for onednn in False, True:
        monkeypatch.setattr(trainer, "onednn_is_faster", lambda onednn=onednn: onednn)
        update, own = rig.apart("cpu")
        own.model.memory.mix.register_forward_hook(lambda *_: seen.append(switch.fp32_precision))
        found.append(update(data, 0))
        assert (seen[-1], switch.fp32_precision) == ("bf16" if onednn else before, before)
    assert_close(*found, atol=1e-4, rtol=1e-4)
