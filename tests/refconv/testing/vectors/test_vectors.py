"""``python -m refconv export`` and ``verify``."""

import json
import pickle
import shutil

import numpy as np
import pytest

import refconv
from refconv import dtypes
from refconv.testing.judge import bounds
from refconv.testing.vectors import export
from refconv.testing.vectors.cli import main
from tests.cases import OPS
from tests.libraries import ROOT


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def stored(tmp_path):
    """The version 1 sample, with right results. Case 0000 is a float32 forward pass in 2D."""
    return shutil.copytree(ROOT / "tests/data/vectors-v1", tmp_path / "vectors")


def rows(root):
    return json.loads((root / "manifest.json").read_text())["cases"]


def contents(root):
    return {path.relative_to(root): path.is_file() and path.read_bytes() for path in root.rglob("*")}


def solve(root):
    """Play the other program, from the documented format alone."""
    for row in rows(root):
        directory = root / row["directory"]
        arrays = {name: np.load(directory / f"{name}.npy") for name in row["inputs"]}
        assert [list(array.shape) for array in arrays.values()] == list(row["inputs"].values())
        letters = {"HWIO": "*IO", "IHWO": "I*O"}.get(row["weight_layout"])
        plain, rank = "O*I" if row["layout"] == "channels_last" else "OI*", len(row["stride"])
        labels = [order.replace("*", "abc"[:rank]) for order in (letters or plain, plain)]
        if "w" in arrays:
            arrays["w"] = np.einsum("->".join(labels), arrays["w"])
        keys = ["layout", "stride", "padding", "dilation", "groups"]
        keys.append("output_padding" if row["op"] == "transpose" else "padding_mode")
        options = {key: row[key] for key in keys}
        if row["op"] == "quantized":
            x_zero, w_zero, y_zero, *clamp = arrays.pop("quantization")
            assert np.array_equal(
                np.ldexp(arrays.pop("multiplier"), arrays.pop("shift") - 31), arrays["scale"]
            )
            options |= {
                "x_zero_point": x_zero,
                "w_zero_point": w_zero,
                "y_zero_point": y_zero,
                "clamp": clamp,
            }
            result = refconv.quantized_conv(**arrays, **options, rounding=row["rounding"])
        else:
            arrays = {name: array.view(row["dtype"]) for name, array in arrays.items()}
            residual = arrays.pop("residual", 0)
            shape = [row["result_shape"]] if row["op"].startswith("grad") else []
            if row["op"] == "grad_weight":
                shape = [[shape[0][labels[0].index(label)] for label in labels[1]]]
            result = (
                getattr(refconv, OPS[row["op"]])(*arrays.values(), *shape, **options, dtype=float) + residual
            )
            result = np.maximum(result, 0) if row["activation"] == "relu" else result
            result = np.einsum("->".join(labels[::-1]), result) if row["op"] == "grad_weight" else result
            result = dtypes.round_once(result, np.dtype(row["dtype"]))
        np.save(directory / "result.npy", result.view(row["stored_as"]))
        per_axis = np.column_stack([row["stride"], row["dilation"], row["padding"]])
        assert np.load(directory / "geometry.npy").tolist() == [row["groups"], *per_axis.flat]


def edit(root, change):
    document = json.loads((root / "manifest.json").read_text())
    change(document)
    (root / "manifest.json").write_text(json.dumps(document))


@pytest.mark.parametrize(
    "flags",
    [
        "--ops forward grad_input grad_weight transpose --max-cases 6",
        "--taps 1x7 3x3 --paddings same --groups depthwise --max-cases 4",
        "--ops quantized --dtypes int8 uint8xint8 --rounding double "
        "--quantization clamp x_zero_point --max-cases 8",
        "--ops forward transpose --bias --residual --activation relu --weight-layout HWIO --max-cases 5",
        "--ops grad_weight --weight-layout IHWO --layout channels_last --max-cases 5",
        "--dtypes float16 bfloat16 float64 --max-cases 12 --seed 3",
        "--layout channels_last --ranks 2 --taps 3 --strides 1 2 --dilations 1 --groups 1 "
        "--channel-multiple 8 --symmetric-padding --max-cases 6",
        "--ops forward grad_weight --ranks 1 --max-cases 30 --include " + " ".join(export.FEATURES),
    ],
)
def test_right_results_pass(run, tmp_path, flags):
    root = tmp_path / "new" / "vectors"
    assert run("export", root, *flags.split())[0] == 0
    for path in root.rglob("*.npy"):
        array = np.load(path)
        assert path.read_bytes()[128:] == array.astype(array.dtype.newbyteorder("<")).tobytes("C")
    status, text = run("verify", root)
    assert status == 1
    assert "result.npy is missing" in text
    solve(root)
    before = contents(root)
    status, text = run("verify", root)
    assert status == 0, text
    assert contents(root) == before


def test_the_same_flags_give_the_same_files(run, tmp_path):
    (tmp_path / "b").mkdir()
    for name in "ab":
        assert run("export", tmp_path / name, "--max-cases", 3)[0] == 0
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("flag", ["--precision=tf32", "--accumulate=float16"])
def test_declared_arithmetic_widens_the_bounds(run, tmp_path, flag):
    def total(name, *flags):
        assert run("export", tmp_path / name, "--ranks=1", "--max-cases=40", *flags)[0] == 0
        return sum(np.load(path).sum() for path in (tmp_path / name).glob("*/bound.npy"))

    assert total("declared", flag) > 5 * total("default")


def test_export_never_overwrites(run, stored):
    before = contents(stored)
    for target in (stored, stored / "manifest.json", stored / "manifest.json" / "below"):
        status, text = run("export", target, "--max-cases", 1)
        assert status == 2
        assert str(target) in text
    assert contents(stored) == before


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("error", "status"), [(OSError(28, "No space left"), 2), (KeyboardInterrupt(), 130)])
def test_a_failed_export_leaves_nothing(run, tmp_path, monkeypatch, error, status, exists):
    def fail(*_):
        raise error

    monkeypatch.setattr(export.manifest, "write", fail)
    assert run("export", tmp_path if exists else tmp_path / "vectors", "--max-cases", 2)[0] == status
    assert not contents(tmp_path)


def test_an_interrupt_while_filling_an_empty_directory_leaves_it_empty(run, tmp_path, monkeypatch):
    rename = type(tmp_path).rename

    def interrupt_the_last(source, target):
        if source.name == "manifest.json":
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(type(tmp_path), "rename", interrupt_the_last)
    assert run("export", tmp_path, "--max-cases", 2)[0] == 130
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--max-cases=0", "max_cases"),
        ("--taps=0", "taps"),
        ("--seed=-1", "seed"),
        ("--groups=many", "groups"),
        ("--paddings=some", "paddings"),
        ("--strides=two", "strides"),
        ("--dtypes=int8", "quantized"),
        ("--weight-layout=HWIO*/", "weight_layout"),
        ("--max-bytes=100", "--header"),
        ("--problems=absent.json", "absent.json"),
    ],
)
def test_bad_flags(run, tmp_path, flag, named):
    status, text = run("export", tmp_path / "vectors", flag)
    assert (status, text.count("\n")) == (2, 1)
    assert named in text
    assert not contents(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_listed_problems(run, tmp_path, encoding):
    listed = tmp_path / "layers.json"
    layer = {"x_shape": [1, 2, 5, 4], "w_shape": [3, 2, 3, 3], "padding": "same"}
    listed.write_text(json.dumps([layer], indent=1), encoding, newline="\r\n")
    assert run("export", tmp_path / "vectors", "--problems", listed)[0] == 0
    assert [row["result_shape"] for row in rows(tmp_path / "vectors")] == [[1, 3, 5, 4]] * 10


@pytest.mark.parametrize(
    "text", ["", "null", "{}", "[[1]]", '[{"x_shape": [1, 1, 3], "w_shape": [1, 1, 1.5]}]']
)
def test_a_bad_list_of_problems_gets_one_line(run, tmp_path, text):
    (tmp_path / "problems.json").write_text(text)
    status, said = run("export", tmp_path / "vectors", "--problems", tmp_path / "problems.json")
    assert (status, said.count("\n"), "problems" in said) == (2, 1, True)
    assert not (tmp_path / "vectors").exists()


@pytest.mark.parametrize("sample", ["vectors-v1", "vectors-v2/fused", "vectors-v2/quantized"])
def test_each_version_keeps_its_meaning_without_the_bound(run, tmp_path, monkeypatch, sample):
    stored = shutil.copytree(ROOT / "tests/data" / sample, tmp_path / "vectors")
    monkeypatch.delattr(bounds, "expected")
    monkeypatch.delattr(bounds, "error_ratio")
    assert run("verify", stored)[0] == 0
    for row in rows(stored):
        path = stored / row["directory"] / "result.npy"
        np.save(path, np.zeros_like(np.load(path)))
    status, text = run("verify", stored)
    assert status == 1
    assert text.count("is wrong in") == len(rows(stored))


def test_a_failure_says_what_and_where(run, stored):
    y = np.load(stored / "0000/result.npy")
    y[..., -1] += 1
    y[0, 1, 2, -1] = 1000
    np.save(stored / "0000/result.npy", y)
    status, text = run("verify", stored)
    assert status == 1
    assert f"worst: y[0, 1, 2, {y.shape[-1] - 1}] is 1000, expected" in text
    assert "where: only in the last column" in text


@pytest.mark.parametrize("expected", [1.0, np.nan, np.inf])
@pytest.mark.parametrize("bits", [0, 1, 2, 4])
def test_non_finite_results_follow_the_stored_bits(run, stored, expected, bits):
    def put(name, value):
        array = np.load(stored / "0000" / name)
        array.flat[0] = value
        np.save(stored / "0000" / name, array)

    put("expected.npy", expected)
    put("non_finite.npy", bits)
    for value, is_right in [
        (1, expected == 1),
        (np.nan, bits == 1),
        (np.inf, bits == 2),
        (-np.inf, bits == 4),
    ]:
        put("result.npy", value)
        assert run("verify", stored)[0] == (0 if is_right else 1)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_results_as_other_writers_save_them(run, stored, version):
    for path in stored.glob("*/result.npy"):
        result = np.load(path)
        with path.open("wb") as file:
            np.lib.format.write_array(file, result.astype(result.dtype.newbyteorder(">"), "F"), version)
    assert run("verify", stored)[0] == 0


def test_a_terse_unaligned_header(run, stored):
    y = np.load(stored / "0000/result.npy")
    header = f'{{"shape":{y.shape},"fortran_order":False,"descr":"<f4"}}\n'.encode()
    (stored / "0000/result.npy").write_bytes(
        b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + y.tobytes()
    )
    assert run("verify", stored)[0] == 0


def test_bfloat16_as_numpy_saves_it(run, stored):
    path = next(
        stored / row["directory"] / "result.npy" for row in rows(stored) if row["dtype"] == "bfloat16"
    )
    np.save(path, np.load(path).view(dtypes.BFLOAT16))
    assert run("verify", stored)[0] == 0


DAMAGE = {
    "missing|No such file": lambda path: path.unlink(),
    "is empty": lambda path: path.write_bytes(b""),
    "is truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "damaged header": lambda path: path.write_bytes(path.read_bytes()[:30]),
    "is too long": lambda path: path.write_bytes(path.read_bytes() * 2),
    "format version 9": lambda path: path.write_bytes(path.read_bytes().replace(b"NUMPY\1", b"NUMPY\x09")),
    "not a .npy file": lambda path: path.write_text("1, 2, 3"),
    "has shape": lambda path: np.save(path, np.load(path).ravel()),
    "axes are reversed": lambda path: np.save(path, np.load(path).T),
    "has dtype float16": lambda path: np.save(path, np.load(path).astype(np.float16)),
    "pickled": lambda path: np.save(path, np.load(path).astype(object)),
    "a pickle": lambda path: path.write_bytes(pickle.dumps(np.load(path))),
}


@pytest.mark.parametrize(("name", "status"), [("result.npy", 1), ("bound.npy", 2)])
@pytest.mark.parametrize("fault", DAMAGE)
def test_a_bad_file_is_named(run, stored, name, status, fault):
    path = stored / "0000" / name
    DAMAGE[fault](path)
    found, text = run("verify", stored)
    assert found == status
    assert str(path) in text
    assert any(words in text for words in fault.split("|"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows(run, stored, encoding):
    path = stored / "manifest.json"
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert run("verify", stored)[0] == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m.update(version=3), "upgrade refconv"),
        (lambda m: m.update(version="1"), "version '1'"),
        (lambda m: m.pop("format"), "not a manifest"),
        (lambda m: m.update(cases=[]), "nothing to judge"),
        (lambda m: m["cases"].append(m["cases"][0]), "listed twice"),
        (lambda m: m["cases"].insert(0, None), "expected an object"),
        (lambda m: m["cases"][1].pop("stride"), "cases[1]: it lacks stride"),
        (lambda m: m["cases"][0].update(result_shape=[1]), "result_shape"),
        (lambda m: m["cases"][0].update(directory="../vectors/0000"), "inside"),
        (lambda m: m["cases"][0].update(directory=".."), "inside"),
        (lambda m: m["cases"][0].update(directory="/0000"), "inside"),
    ],
)
def test_a_bad_manifest_gets_one_line(run, stored, change, words):
    edit(stored, change)
    status, text = run("verify", stored)
    assert (status, text.count("\n")) == (2, 1)
    assert words in text


@pytest.mark.parametrize("value", [None, {}, [[]], -1.5, "?"])
def test_a_field_of_the_wrong_type_gets_one_line(run, stored, value):
    row = rows(stored)[0]
    for key in row.keys() - {"description", "stored_as", "output_padding"}:
        edit(stored, lambda m, key=key: m.update(cases=[row | {key: value}]))
        status, text = run("verify", stored)
        assert (status, text.count("\n")) == (2, 1)
        assert key in text


def test_a_link_cannot_lead_outside(run, stored):
    (stored / "0000").symlink_to((stored / "0000").rename(stored.parent / "outside"))
    status, text = run("verify", stored)
    assert status == 2
    assert "inside" in text


def test_a_damaged_or_absent_manifest(run, stored):
    path = stored / "manifest.json"
    path.write_bytes(path.read_bytes()[:-20])
    for root, words in [(stored, "not valid JSON"), (stored.parent, "does not exist")]:
        status, text = run("verify", root)
        assert (status, text.count("\n")) == (2, 1)
        assert words in text
