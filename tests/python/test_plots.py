import io
import itertools
import sys

import memplan
import pytest
from samples import MODEL, ROOT, SMALL, TINY

pyplot = pytest.importorskip("matplotlib.pyplot")
GIB = 2**30


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def top(area):
    return area.get_paths()[0].vertices[:, 1].max() * GIB


def test_the_run_is_drawn_to_its_peaks():
    result = memplan.estimate(SMALL, gpu_memory="8GiB")
    card, host = result.plot().axes
    allocated, reserved = card.collections[-1], max(card.lines[0].get_ydata()) * GIB
    assert top(allocated) == pytest.approx(result.gpu.peak_allocated + result.gpu.outside_allocator)
    assert reserved == pytest.approx(result.gpu.peak_reserved + result.gpu.outside_allocator)
    assert top(host.collections[0]) == pytest.approx(result.host.rank_peak)
    assert {"load", "bwd", "capacity 8.0 GiB"} <= {text.get_text() for text in card.texts}
    assert {"weights", "optimizer"} <= {text.get_text() for text in card.get_legend().texts}


def test_the_hosts_curve_reaches_the_nodes_peak():
    result = memplan.estimate(SMALL, num_processes=4, dataloader_num_workers=2)
    assert top(result.plot().axes[1].collections[0]) == pytest.approx(result.host.node_peak)


def test_a_name_is_not_read_as_mathematics():
    figure = memplan.estimate(TINY, model=MODEL | {"_name_or_path": r"$\nothing{$"}).plot()
    figure.savefig(io.BytesIO())
    assert r"$\nothing{$" in figure.texts[0].get_text()


def test_each_cell_of_the_map_is_its_row():
    rows = memplan.sweep(
        SMALL, over={"max_length": [512, 8192], "gpu": ["L4", "A40", "H200"], "use_peft": [False, True]}
    )
    rows.sort(key=lambda row: row["gpu_required"])
    panels = dict(zip(rows.over["use_peft"], rows.plot().axes, strict=True))
    for row in rows:
        cell = rows.over["max_length"].index(row["max_length"]), rows.over["gpu"].index(row["gpu"])
        (text,) = [text for text in panels[row["use_peft"]].texts if text.get_position() == cell]
        assert text.get_text() == f"{row['gpu_required'] / GIB:.1f}"
    assert rows.to_dataframe().shape == (12, len(rows[0]))
    assert len(memplan.sweep(TINY, over={"max_length": [8, 16]}).plot().axes[0].texts) == 2


def test_without_matplotlib_it_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(memplan.MissingPackageError, match="pip install matplotlib"):
        memplan.estimate(TINY).plot()


def test_the_example_notebook_runs_and_shows_each_picture_once(tmp_path):
    nbclient = pytest.importorskip("nbclient")
    notebook = pytest.importorskip("nbformat").read(ROOT / "examples/notebook.ipynb", 4)
    client = nbclient.NotebookClient(notebook, timeout=200, resources={"metadata": {"path": ROOT / "examples"}})
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MPLBACKEND")
        client.execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in data for data in shown) == 2
    assert any('class="verdict' in data.get("text/html", "") for data in shown)


def test_every_phase_has_a_label_however_narrow():
    result = memplan.estimate(TINY, gradient_accumulation_steps=8)
    phases = [phase for phase, _ in itertools.groupby(point.phase for point in result.timeline)]
    labels = [text.get_text() for text in result.plot(figsize=(6, 4)).axes[0].texts if text.get_fontsize() == 8]
    assert [label[0] for label in labels] == [phase[0] for phase in phases]
