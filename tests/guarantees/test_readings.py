"""A file means what its author meant. All samples are model-written."""

import io
import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgekit
from edgekit.runner.protocol import Phase
from edgekit.vision.pictures import open_picture
from edgekit_agents.campaigns.conversations import parse_conversations
from edgekit_agents.measuring.figures.energy import measure_energy
from edgekit_agents.sensors.telemetry import Telemetry
from edgekit_converters.evaluation.questions import parse_questions
from edgekit_zoo.vision.label_files import read_labels
from tests.support import graphs, profiles
from tests.support.tools import cli, cli_json


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file.txt"):
        (path := tmp_path / name).write_text(text, "utf-8")
        return path

    return save


def tegrastats(stamps):
    return "".join(
        f"12-30-2026 {s // 3600:02}:00:{s % 3600:02} RAM 900/7607MB cpu@47C VDD_IN 8000mW/8000mW\n"
        for s in stamps
    )


TWO_RUNS = [0, 1, 2, 14400, 14401, 14402]
GAPPED = {
    "tegrastats": tegrastats(TWO_RUNS),
    "ten a second": tegrastats(np.repeat(TWO_RUNS, 10)),
    "meter": "Time (s),Main Avg Power (mW)\n" + "".join(f"{s},8000\n" for s in TWO_RUNS),
    "nvidia-smi": "timestamp, power.draw [W]\n"
    + "".join(f"2026/12/30 {s // 3600:02}:00:{s % 3600:02}.000, 8.00 W\n" for s in TWO_RUNS),
    "counter": "".join(
        f"@ {s}\nrapl:0/name:package-0\nrapl:0/energy_uj:{8_000_000 * s}\n"
        for s in [0, 1, 2, 3, 14400, 14401, 14402, 14403]
    ),
}


@pytest.mark.parametrize("kind", GAPPED)
def test_a_gap_is_left_out_and_named(saved, kind):
    found = cli_json("telemetry", path := saved(GAPPED[kind]))
    assert found["energy_j"] == pytest.approx(48)
    assert [round(gap["seconds"], -1) for gap in found["gaps"]] == [14400]
    assert "a gap of 14,39" in cli("telemetry", path).stdout


def test_a_log_that_changes_its_rate_loses_at_most_a_step(saved):
    times = [*np.arange(100) / 10, *range(10, 30)]
    text = "Time (s),Power (W)\n" + "".join(f"{time},2\n" for time in times)
    assert cli_json("telemetry", saved(text))["energy_j"] == pytest.approx(59, abs=1)


def test_a_live_sensors_gap_does_not_lend_its_weight_to_the_samples_beside_it():
    times = np.array([t for t in np.arange(0, 60, 0.1) if not 40.05 < t < 46.95])
    watts = np.where(np.isclose(times, 40) | np.isclose(times, 47), 30, 5.0)
    log = Telemetry("meter", watts=watts, times_s=times, covers="all")
    phases = [Phase(name="idle", start_s=0, end_s=29), Phase(name="work", start_s=30, end_s=59)]
    energy = measure_energy(log, phases, shift_s=0, uncertainty_s=0, least_updates=5)
    assert energy.phases["work"].mean_power_w == pytest.approx(5, rel=0.03)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ('Timestamp(ms),Current(uA)\n0,"2,097"\n1,"2,147"\n', ["--decimal", "point"]),
        ('Timestamp(ms),Current(uA)\n0,"2,097.0"\n1,"2,147.0"\n', []),
        ('Timestamp(ms),Current(uA)\n0.0,"2,097"\n0.1,"2,147"\n', []),
        ('Timestamp(ms),Current(mA)\n0,"2,097"\n1,"2,147"\n', ["--decimal", "comma"]),
        ("Timestamp(ms);Current(mA)\n0,0;2,097\n0,1;2,147\n", []),
        ("Timestamp(ms);Current(uA)\n0;2.097,0\n1;2.147,0\n", []),
        ("Timestamp(ms)\tCurrent(mA)\n0\t2.097\n1\t2.147\n", []),
        ("Timestamp(ms),Current(\N{GREEK SMALL LETTER MU}A)\n0,2097\n1,2147\n", []),
        ("Timestamp(ms),Current(\N{MICRO SIGN}A)\n0,2097\n1,2147\n", []),
    ],
)
def test_a_meters_numbers_in_each_notation(saved, text, flags):
    found = cli_json("telemetry", saved(text), "--voltage", 3, *flags)
    assert found["mean_power_w"] == pytest.approx(6.366e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'Timestamp(ms),Current(uA)\n0,"2,097"\n1,"2,147"\n',
            "2.097 or 2097. Say which: --decimal",
        ),
        ("Timestamp(ms);Current(uA)\n0;2.097\n1;2.147\n", "2.097 or 2097"),
        ("Timestamp(ms),Current(uA)\n0,997\n1,2,147\n", "line 3"),
        ("Time (s),CPU (mA),Battery (mA)\n0,1,2\n1,1,2\n", "two columns of current"),
    ],
)
def test_a_capture_with_two_readings_names_both(saved, text, message):
    assert message in cli_json("telemetry", saved(text), "--voltage", 3, exit_code=2)["error"]


@given(st.lists(st.text('019,.;"- ', max_size=7), max_size=5), st.sampled_from(",;\t"))
def test_any_capture_is_read_or_refused(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join([f"Time (s){separator}Power (W)", *rows]))
    assert cli("telemetry", path).exit_code in (0, 2)


CAPITALS = ("Capital of France?", ("Rome", "Paris", "Berlin"), 1)


@pytest.mark.parametrize(
    "text",
    [
        "1,Capital of France?,Rome,Paris,Berlin,B",
        "question,A,B,C,answer\nCapital of France?,Rome,Paris,Berlin,Paris",
        "question,choices,answer\nCapital of France?,\"['Rome', 'Paris', 'Berlin']\",1",
        "question,choices,answer\nCapital of France?,\"['Rome' 'Paris'\n 'Berlin']\",1",
        "sep=|\nquestion|A|B|C|answer\nCapital of France?|Rome|Paris|Berlin|b",
    ],
)
def test_a_question_in_each_layout(text):
    assert [(q.text, q.options, q.answer) for q in parse_questions(text, "f")] == [CAPITALS]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,A,B,C,D,answer\nWhat is 2+2?,4,3,2,1,4", "--answers text or --answers from-1"),
        ("question,A,B,C,answer\nWhich group?,O,A,B,A", "--answers letter or --answers text"),
        ("q17,Capital of France?,Rome,Paris,B", "Add a header"),
        ("world geography,Capital of France?,Rome,Paris,B", "Add a header"),
        ("question,A,B,answer,label\nWhich?,x,y,A,B", "either could hold"),
    ],
)
def test_questions_with_two_readings_name_both(text, message):
    with pytest.raises(edgekit.InputError, match=message):
        parse_questions(text, "f")


def test_the_flag_decides_what_an_answer_is(saved, float_bundle):
    path = saved("question,A,B,answer\nWhat is 1+1?,2,1,2\n", "q.csv")
    arguments = "eval", float_bundle, "--task", "choice", "--data", path, "--answers"
    assert sum(cli_json(*arguments, form)["accuracy"] for form in ("text", "from-1")) == 1


ANIMALS, STARS = ["cat", "dog", "bird"], ["0 stars", "1 star", "2 stars"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("dog,1\ncat,0\nbird,2", ANIMALS),
        ("dog 1\ncat 0\nbird 2", ANIMALS),
        ("dog: 1\ncat: 0\nbird: 2", ANIMALS),
        ("name;id\ndog;1\ncat;0\nbird;2", ANIMALS),
        ("id,name,state\n0,cat,checked\n1,dog,new\n2,bird,new", ANIMALS),
        ("index,mid,display_name\n0,/m/1,cat\n1,/m/2,dog\n2,/m/3,bird", ANIMALS),
        (",label\n0,cat\n1,dog\n2,bird", ANIMALS),
        ("name,r,g,b\ncat,0,0,0\ndog,1,1,1\nbird,2,2,2", ANIMALS),
        ("nc: 3\nnames:\n  - cat\n  - dog\n  - bird", ANIMALS),
        ("path: data\nnames:\n  0: cat\n  1: dog\n  2: bird", ANIMALS),
        ("names: [no, yes, 007]", ["no", "yes", "007"]),
        ("{0: 'cat', 1: 'dog', 2: 'bird'}", ANIMALS),
        ("['cat' 'dog' 'bird']", ANIMALS),
        ("0,tench, Tinca tinca\n1,goldfish", ["tench, Tinca tinca", "goldfish"]),
        *(
            ("\n".join(names), names)
            for names in (
                STARS,
                ["20 km/h", "30 km/h"],
                ["[UNK]", "cat"],
                ["grade 0", "grade 1"],
                ["4:3", "16:9"],
                ["1 bedroom", "2 bedrooms", "3 bedrooms"],
                ["tench, Tinca tinca", "goldfish, Carassius auratus"],
            )
        ),
    ],
)
def test_labels_are_the_names_as_written(saved, text, names):
    assert read_labels(str(saved(text))) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 cat\n2 dog", "Classes count from 0"),
        ("cat,500\ndog,300", "Classes count from 0"),
        ("0,n01,cat\n1,n02,dog", "Add a header"),
        ('["cat", "do', "not valid"),
    ],
)
def test_labels_with_two_readings_are_refused(saved, text, message):
    with pytest.raises(edgekit.InputError, match=message):
        read_labels(str(saved(text)))


@given(st.lists(st.text(max_size=6), max_size=4), st.text("[]{}'\", :1a\\\n", max_size=12))
def test_printed_lists_are_read_back_and_nothing_else_raises(items, noise):
    from edgekit_zoo.files.literals import parse_literal

    for text in (repr(items), json.dumps(items), f"[{' '.join(map(repr, items))}]"):
        assert parse_literal(text) == items
    parse_literal(noise)


def test_a_table_of_numerals_is_all_numbers_or_all_labels(tmp_path):
    text = (
        "(float[1, 3, 8, 8] x) => (float[1, 3] y) { a = GlobalAveragePool (x)\n y = Flatten (a) }"
    )
    options = {"quant": "f32", "preprocess": "unit", "labels": "1,2,3", "output": tmp_path / "b"}
    made = edgekit.convert(graphs.save(tmp_path / "m.onnx", text), **options).bundle
    for colour in ("red", "green", "blue"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{colour}.png")

    def scored(rows, exit_code=0):
        (table := tmp_path / "t.csv").write_text(rows.replace(" ", "\n"))
        return cli_json("eval", made, "--data", table, exit_code=exit_code)

    assert scored("file,label red.png,0 green.png,1 blue.png,2")["accuracy"] == 1
    assert scored("file,label red.png,1 green.png,2 blue.png,3")["accuracy"] == 1
    assert "class_id" in scored("file,label green.png,1 blue.png,2", 2)["error"]
    assert scored("file,class_id green.png,1 blue.png,2")["accuracy"] == 1
    assert scored("index,file,class_name 0,blue.png,3 1,red.png,1")["accuracy"] == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[{"role": "User", "content": "Hi"}, {"role": "human", "content": "More"}]'),
        (
            "a.jsonl",
            '{"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"},'
            ' {"from": "human", "value": "More"}]}',
        ),
        ("a.txt", "User: Hi\nAssistant: Yes\nUser: More"),
    ],
)
def test_no_turn_of_the_user_is_dropped(name, text):
    assert parse_conversations(text, name) == [["Hi", "More"]]


def test_an_unknown_role_is_refused_by_name():
    turns = [{"role": role, "content": "Hi"} for role in ("user", "customer")]
    with pytest.raises(edgekit.InputError, match="customer"):
        parse_conversations(json.dumps(turns), "a.json")


def encoded(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_odd_metadata_leaves_a_picture_readable_and_upright():
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    image = Image.new("RGB", (40, 20), "red")
    assert open_picture(encoded(image, exif=exif)).size == (20, 40)
    for odd in ({"exif": exif[:25]}, {"exif": b"Exif\0\0noise"}, {"icc_profile": b"noise"}):
        assert open_picture(encoded(image, **odd)).size == (40, 20)


@pytest.mark.parametrize("space", ["p3", "adobe"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_profile_is_converted_to_srgb_once(space, mode):
    image = Image.new("RGB", (4, 4), profiles.IN_P3).quantize().convert(mode)
    opened = open_picture(encoded(image, "PNG", icc_profile=profiles.profile(space)))
    assert opened.getpixel((0, 0)) == pytest.approx(
        profiles.in_srgb(space, profiles.IN_P3), abs=1.5
    )
    assert open_picture(opened).tobytes() == opened.tobytes()


def test_an_srgb_profile_changes_no_pixel():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    tagged = encoded(image, "PNG", icc_profile=profiles.profile("srgb"))
    assert open_picture(tagged).tobytes() == image.tobytes()
