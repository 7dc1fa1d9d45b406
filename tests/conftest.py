import gc
import os
import re
import shutil
import subprocess
import sys
from collections import OrderedDict
from functools import partial
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["MOE_CACHE_DIR"] = ""
# Most tests spend longer compiling than training.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# The tests run in two processes, and a library's idle threads would spin on the other's core.
os.environ.update(TF_NUM_INTRAOP_THREADS="1", PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(OMP_WAIT_POLICY="passive")

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from moe.cli import main

# Tracing makes millions of lasting objects, as in `moe.backend.startup`.
gc.set_threshold(200_000, 50, 100)

TESTS = Path(__file__).parent
PUBLIC_DATA = TESTS.parents[1] / "shared" / "data"

# These tests fit hundreds of small networks, and are not about compiling. Their estimators run the
# same graphs without XLA. All others compile, and so does any command in a process of its own.
UNCOMPILED = {"cli", "data", "evaluation", "inspection", "nature", "physics"}
UNCOMPILED |= {"test_docs", "test_docstrings", "test_gates", "test_posteriors", "test_sklearn"}
UNCOMPILED |= {"test_expert_metadata"}
UNCOMPILED_PROGRAMS = OrderedDict()


def pytest_collection_modifyitems(items):
    # The longest file starts first, so that neither process is left to finish it alone.
    items.sort(key=lambda item: item.path.name != "test_docs.py")


def pytest_unconfigure():
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def xla_only_where_it_is_tested(request):
    with pytest.MonkeyPatch.context() as patch:
        if UNCOMPILED & set(request.path.with_suffix("").relative_to(TESTS).parts):
            from moe.backend import programs, sessions

            def open_uncompiled(trace, *others):
                return sessions.open_session(partial(trace, xla=False), *others)

            patch.setattr("moe.backend.tensorflow_adapter.open_session", open_uncompiled)
            patch.setattr(programs, "_shared", UNCOMPILED_PROGRAMS)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data files are absent")
    return PUBLIC_DATA


@pytest.fixture
def moe_command(capsys, tmp_path, monkeypatch):
    """Runs the command line in a scratch folder, and gives its output or its one-line error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        status = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert bool(status) == fails, output.err
        if not fails:
            return output.out
        assert output.err.strip().startswith("Error: ") and "\n" not in output.err.strip()
        return output.err

    return run


@pytest.fixture
def no_pictures(monkeypatch):
    """Saves the seconds that TensorBoard's pictures and the PDF copies take."""
    monkeypatch.setattr("moe.inspection.board.GateLog.add_pictures", lambda *_: None)
    monkeypatch.setattr("moe.inspection.style.Picture.pdf", b"")


@pytest.fixture(autouse=True)
def pictures_only_where_they_are_tested(request):
    if request.path.parent.name not in ("inspection", "layers"):
        request.getfixturevalue("no_pictures")


@pytest.fixture
def events():
    def read(folder):
        everything = dict.fromkeys(("images", "scalars", "histograms", "tensors"), 0)
        return EventAccumulator(str(folder), everything).Reload()

    return read


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs Chromium")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-background-networking disable-component-update"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture(scope="module")
def visit(browser):
    """Opens an address in a window of some width, and waits until a script gives something."""
    from selenium.webdriver.support.wait import WebDriverWait

    def run(address, width, script):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get("about:blank")
        browser.get(address)
        return WebDriverWait(browser, 60, 0.1).until(lambda _: browser.execute_script(script))

    return run


@pytest.fixture(scope="module")
def read_report(visit):
    """Gives a report's text, once it is seen to fit a desktop and a phone, with legible figures."""
    script = """
        const parts = [...document.querySelectorAll('.moe *')], images = [...document.images];
        return images.every(image => image.complete) && {
            right: Math.max(...parts.map(part => part.getBoundingClientRect().right)),
            clipped: parts.filter(p => p.clientWidth && p.scrollWidth > p.clientWidth + 1).length,
            scale: Math.min(...images.map(image => image.width / image.naturalWidth)),
            text: document.body.innerText};"""

    def read(path):
        for width in (390, 1440):
            page = visit(Path(path).resolve().as_uri(), width, script)
            # At this scale a figure's 10-point letters are 10 pixels high.
            assert page["right"] <= width and not page["clipped"] and page["scale"] > 0.52
        return page["text"]

    return read


@pytest.fixture(scope="module")
def first_cards(visit):
    """Gives TensorBoard's first two cards on a desktop: tag, run, bottom edge and image scale."""
    script = """
        const cards = [...document.querySelectorAll('card-view')].slice(0, 2);
        const images = cards.map(card => card.querySelector('img'));
        return cards.length == 2 && images.every(image => image?.naturalWidth) && cards.map(
            (card, k) => [card.querySelector('.tag').innerText.replace(/\\s/g, ''),
                card.querySelector('.run').innerText.trim(), card.getBoundingClientRect().bottom,
                Math.min(images[k].width / images[k].naturalWidth,
                    images[k].height / images[k].naturalHeight)]);"""

    def look(logdir):
        command = [sys.executable, "-m", "tensorboard.main", "--logdir", logdir]
        command += ["--load_fast", "false", "--host", "127.0.0.1", "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                found = (re.search(r"http://127\S+", line) for line in server.stderr)
                address = next(filter(None, found))[0]
                return visit(address, 1440, script)
            finally:
                server.kill()

    return look


@pytest.fixture(scope="session")
def wedges():
    """Linear regimes in wedges of the first two features: x, y and each row's regime."""

    def make(seed, rows=3_000, regimes=3, features=4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, features))
        regime = ((np.arctan2(x[:, 0], x[:, 1]) / (2 * np.pi) + 0.5) * regimes).astype(int)
        slopes = rng.normal(size=(regimes, features))
        return x, (x * slopes[regime]).sum(axis=1) + rng.normal(0, 0.1, rows), regime

    return make


@pytest.fixture
def write_telescope_files(rng):
    """Writes small files laid out as ctapipe's and FACT's are. An image has 300 photons a TeV."""
    import h5py
    import tables

    def draw_images(energy):
        length = rng.uniform(0.1, 0.5, len(energy))
        return 300 * energy * rng.lognormal(0, 0.2, len(energy)), length, length / 3

    def write():
        energy, keys = rng.lognormal(0, 1.5, 400), "obs_id,event_id"
        showers = [np.full(400, 7), np.arange(400), energy, rng.normal(size=400)]
        written = {"simulation/event/subarray/shower": (showers, f"{keys},true_energy,true_x")}
        for tel in (1, 2, 3):
            seen = rng.permutation(400)[:250]
            columns = [showers[0][seen], seen, *draw_images(energy[seen]), seen % 2 == 0]
            names = f"{keys},hillas_intensity,hillas_length,hillas_width,is_valid"
            written[f"dl1/event/telescope/parameters/tel_00{tel}"] = columns, names
        with tables.open_file(
            "gammas.dl1.h5", "w", filters=tables.Filters(5, "blosc:zstd")
        ) as file:
            file.root._v_attrs.CTA_PRODUCT_ID = "an example"
            for path, (columns, names) in written.items():
                group, name = f"/{path}".rsplit("/", 1)
                rows = np.rec.fromarrays(columns, names=names)
                file.create_table(
                    group, name, rows, createparents=True
                ).attrs.hillas_length_UNIT = "m"
        with h5py.File("gamma.hdf5", "w") as file:
            names = ("size", "length", "width", "leakage1", "concentration_cog")
            columns = dict(zip(names, [*draw_images(energy), *rng.random((2, 400))], strict=True))
            file.create_group("events").update(columns, corsika_event_header_total_energy=energy)
            file["runs/ontime"] = [300.0]

    return write
