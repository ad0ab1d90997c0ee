"""The labs' checks fail on a blank, pass on the solution, and name the usual mistakes."""

import re
import subprocess
import sys

import pytest

from labs import make

NAMES = list(make.EXERCISES)
WRONG = [
    ("zmlce", "s, t = scores[:, None], targets[:, None]\nreturn sum((s.mul(sign).exp() * (m & groups)).sum(-1).log1p() for sign, m in ((1, ~t), (-1, t))).sum(1).mean()", "overflows"),  # noqa: E501
    ("zmlce", "return bce(scores, targets)", "That is BCE"),
    ("convolution", "return F.relu(self.b + normalised.T @ self.W(h))", "transposed"),
    ("edge_weights", "s = F.leaky_relu(receiving[..., None] + sending[:, None], 0.2)\nreturn s.masked_fill(~adjacency.T, -torch.inf).softmax(-1)", "transposed"),  # noqa: E501
    ("normalise", "edges = adjacency + torch.eye(len(adjacency))\nreturn edges / edges.sum(1, keepdim=True)", "row normalisation"),  # noqa: E501
    ("causal_mask", "return torch.ones(steps, steps, dtype=torch.bool, device=device)", "causal mask is missing"),  # noqa: E501
    ("normalise", "edges = adjacency + torch.eye(len(adjacency))\nreturn edges / edges.sum(0) / edges.sum(1)[:, None]", "square roots are missing"),  # noqa: E501
    ("zmlce", "s, t = scores[:, None], targets[:, None]\nreturn sum(F.pad(sign * s * (m & groups), (1, 0)).logsumexp(-1) for sign, m in ((1, ~t), (-1, t))).sum(1).mean()", "and not e^0"),  # noqa: E501
    ("attention", "return fused_attention(q, k, v, None if visible is None else ~visible)", "mask is inverted"),  # noqa: E501
    ("best_extensions", "best, places = totals.masked_fill(~allowed, -torch.inf).flatten(1).topk(beam)\nreturn best, places // totals.shape[1], places", "and not K"),  # noqa: E501
    ("word_scores", "return h @ self.words.weight.data.T + self.word_bias", "cut gradients"),
    ("convolution", "return F.relu(self.b.detach() + normalised @ self.W(h))", "cut gradients"),
]  # fmt: skip


def check(folder, *more):
    """The exercises that pass and that fail in a starter copy, and what pytest said."""
    command = [
        sys.executable,
        "-B",
        "-m",
        "pytest",
        "--disable-plugin-autoload",
        "-v",
        "-m",
        "lab",
        *more,
    ]
    out = subprocess.run(
        command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
    ).stdout
    return re.findall(r"::test_(\w+) PASSED", out), re.findall(r"::test_(\w+) FAILED", out), out


@pytest.mark.parametrize("name", NAMES)
def test_a_blank_fails_its_own_checks_and_no_others(name, tmp_path):
    make.make(tmp_path, [name])
    assert check(tmp_path)[:2] == ([other for other in NAMES if other != name], [name])


def test_solving_in_order(tmp_path):
    make.make(tmp_path, NAMES)
    for name in NAMES:
        make.restore(tmp_path, name)
        assert check(tmp_path, "-k", name)[:2] == ([name], [])
    assert all(
        path.read_text("utf-8") == (make.ROOT / path.name).read_text("utf-8")
        for path in tmp_path.glob("*.py")
    )


@pytest.mark.parametrize(
    "name, body, message", WRONG, ids=[f"{name}-{message}" for name, _, message in WRONG]
)
def test_the_usual_mistakes_are_named(name, body, message, tmp_path):
    make.make(tmp_path, [])
    make.fill(tmp_path, name, body)
    _, failed, out = check(tmp_path, "-k", name)
    assert failed == [name] and message in out


@pytest.mark.parametrize(
    "name, body, got",
    [
        ("normalise", "return 7 + 0 * adjacency", "[[7., 7."),
        ("attention", "return 7 + 0 * q", "[7."),
    ],
)
def test_an_unknown_mistake_gets_no_diagnosis_but_both_results(name, body, got, tmp_path):
    make.make(tmp_path, [])
    make.fill(tmp_path, name, body)
    _, _, out = check(tmp_path, "-k", name)
    assert "no mistake that this check knows" in out
    assert f"Got:\ntensor({got}" in out and "Wanted:\ntensor(" in out


def test_a_students_work_is_never_overwritten(tmp_path):
    make.make(tmp_path, NAMES)
    make.fill(tmp_path, "normalise", "return 'my attempt'")
    make.fill(tmp_path, "convolution", "return 'my other attempt'")
    with pytest.raises(SystemExit, match="nothing is overwritten"):
        make.make(tmp_path, NAMES)
    first, second = make.restore(tmp_path, "normalise"), make.restore(tmp_path, "normalise")
    assert first != second and "my attempt" in first.read_text("utf-8")
    assert "my other attempt" in (tmp_path / "gcn.py").read_text("utf-8")
