import pytest
import torch
from pronk.learner import products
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
