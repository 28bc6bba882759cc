"""The Kotlin build in a copy of its folder, and what comes out of it."""

import json
import os
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

import edgekit
from tests.android import fake_sdk, vectors
from tests.support.fake_adbd import write_programs
from tests.support.tools import ROOT, cli_json, counted_work, program, run, trials

pytestmark = pytest.mark.slow

GRADLE_HOME = Path(os.environ.get("GRADLE_USER_HOME") or Path.home() / ".gradle")
DAEMON = "-Dorg.gradle.jvmargs=-Xmx3g", "-Dorg.gradle.daemon.idletimeout=240000"
# No JVM here lives long enough for the optimizing compiler, or a concurrent collector, to pay.
SHORT_LIVED = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m -XX:+UseSerialGC"


class Build:
    def __init__(self, folder):
        self.folder, self.project = folder, folder / "android_app"
        self.repository, self.jars = folder / "published", self.project / "core/build/jars"
        built = shutil.ignore_patterns("build", ".gradle", ".kotlin", "local.properties")
        shutil.copytree(ROOT / "android_app", self.project, ignore=built)
        shutil.copytree(ROOT / "examples/notes", folder / "examples/notes", ignore=built)
        for name in ("edgekit", "pyproject.toml"):
            (folder / name).symlink_to(ROOT / name)

    def gradle(self, *arguments, **variables):
        env = {key: value for key, value in os.environ.items() if key != "ANDROID_HOME"}
        env["JAVA_TOOL_OPTIONS"] = SHORT_LIVED
        flags = *DAEMON, "--quiet", "-Pabis=arm64-v8a", f"-Dmaven.repo.local={self.repository}"
        return run(program("gradle"), *flags, *arguments, cwd=self.project, env=env | variables)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    made = Build(tmp_path_factory.mktemp("kotlin"))
    made.gradle("assemble", "publishToMavenLocal", ":core:jars")
    return made


@pytest.fixture(scope="module")
def bundles(build):
    return vectors.write(build.folder / "vectors")


@pytest.fixture(scope="module")
def apk(build):
    sdk = fake_sdk.write_sdk(build.folder / "sdk", GRADLE_HOME)
    script = fake_sdk.write_onnxruntime(build.folder / "onnxruntime", build.jars)
    places = {"ANDROID_HOME": str(sdk), "ANDROID_USER_HOME": str(build.folder / "keys")}
    build.gradle("-I", script, "-Pandroid.builder.sdkDownload=false", "assembleRelease", **places)
    return build.project / "app/build/outputs/apk/release/app-release.apk"


@pytest.fixture(scope="module")
def runner(build, apk):
    """Minified by the Android plugin's R8, with no rules but those that the library ships."""
    classes, small = build.folder / "phone", build.folder / "minified.jar"
    run(
        program("javac"),
        "-cp",
        f"{build.jars}/*",
        "-d",
        classes,
        Path(__file__).with_name("JvmPhone.java"),
    )
    (rules := build.folder / "main.pro").write_text("-keep class JvmPhone { public static *; }")
    r8 = next(GRADLE_HOME.glob("caches/modules-2/*/com.android.tools.build/builder/9.*/*/*.jar"))
    java = Path(program("javac")).resolve().with_name("java")
    flags = "--classfile", "--lib", java.parents[1], "--pg-conf", rules, "--output", small
    inputs = classes / "JvmPhone.class", *build.jars.iterdir()
    run(java, "-XX:TieredStopAtLevel=1", "-cp", r8, "com.android.tools.r8.R8", *flags, *inputs)
    return shlex.join([str(java), "-cp", str(small), "JvmPhone"])


@pytest.fixture
def url(phone, adb_server, apk, runner):
    write_programs(phone.root / "bin", {"app": f'exec {runner} "$1"'})
    return f"adb://{phone.address}?app_file={apk}"


def test_the_linter_and_the_kotlin_tests_pass(build, bundles):
    build.gradle("--continue", "ktlint", "check", f"-Pvectors={bundles}")
    assert len(list(build.project.glob("*/build/test-results/test/*.xml"))) >= 6


def test_a_project_of_its_own_streams_from_the_published_library(build, bundles):
    question = shlex.join([str(bundles / "smol"), "What is the capital of France?"])
    assert "Paris" in build.gradle("-p", "example", "run", f"--args={question}")
    in_json = build.gradle("-p", "example", "run", "-Pmain=JsonChatKt", f"--args={question}")
    assert json.loads(in_json) == {"city": "Paris"}
    assert (
        len((build.project / "example/src/main/kotlin/JsonChat.kt").read_text().split("\n")) <= 10
    )


def test_the_notes_assistant_needs_no_onnx_runtime_and_says_when_a_bundle_does(build, bundles):
    project = build.folder / "examples/notes/kotlin"
    build.gradle("-p", project, "installDist")
    installed = project / "build/install/notes"
    assert not list(installed.glob("lib/onnxruntime*"))
    (notes := build.folder / "notes").mkdir()
    (notes / "flat.md").write_text("The lease ends on 31 March.")

    def ask(name):
        command = installed / "bin/notes", bundles / "bert", bundles / name, notes, "When?"
        return subprocess.run(command, capture_output=True, text=True)

    assert json.loads(ask("smol").stdout).keys() == {"answer", "file"}
    assert "BundleException: Part decoder needs ONNX Runtime" in ask("onnx-w4").stderr


def test_the_android_artifacts_bring_the_right_runtime(build):
    def published(name, suffix):
        version = edgekit.__version__
        return build.repository / f"dev/edgekit/{name}/{version}/{name}-{version}.{suffix}"

    engine, android, qnn = (
        published(f"edgekit-{name}", "pom").read_text() for name in ("engine", "android", "qnn")
    )
    assert "<packaging>aar<" in engine and "onnxruntime" not in engine.partition("<exclusion>")[0]
    assert ">onnxruntime<" in engine.partition("<exclusion>")[2]
    assert "<packaging>aar<" in android and ">onnxruntime-android<" in android
    assert ">edgekit-engine<" in android
    assert "qualcomm" not in android and "qualcomm" in qnn and ">edgekit-android<" in qnn
    with zipfile.ZipFile(path := published("edgekit-engine", "aar")) as aar:
        library = "jni/arm64-v8a/libedgekit.so"
        files = {name for name in aar.namelist() if not name.endswith("/")}
        assert files == {"AndroidManifest.xml", "classes.jar", library}
        assert aar.read(library)[18] == 183  # ELF's e_machine.
        assert aar.getinfo(library).file_size <= 8e6
    assert cli_json("doctor", "--apk", path)["checks"][-1]["ok"]


def test_the_apk_is_signed_aligned_and_closed(apk):
    assert "v2): true" in run(program("apksigner"), "verify", "--verbose", apk)
    assert cli_json("doctor", "--apk", apk)["checks"][-1]["ok"]
    manifest = run(program("aapt2"), "dump", "xmltree", "--file", "AndroidManifest.xml", apk)
    [provider] = manifest.split("E: provider")[1:]
    assert "RunnerProvider" in provider and "android.permission.DUMP" in provider
    assert manifest.count("uses-permission") == 2
    assert "permission.WAKE_LOCK" in manifest and "permission.CAMERA" in manifest
    assert "debuggable" not in manifest
    with zipfile.ZipFile(apk) as content:
        libraries = {name for name in content.namelist() if name.endswith(".so")}
        assert {f"lib/arm64-v8a/lib{name}.so" for name in ("edgekit", "onnxruntime")} <= libraries
        assert all(name.startswith("lib/") for name in libraries)
        assert b"Lai/onnxruntime/OnnxSequence;" in content.read("classes.dex")  # Only JNI uses it.


def test_bench_installs_pushes_and_times(phone, url, apk, bundles):
    sizes = "--prompt-tokens", 20, "--new-tokens", 4, "--repeats", 2
    result = cli_json("bench", bundles / "smol", "--device", url, *sizes)
    assert (phone.root / "installed.apk").read_bytes() == apk.read_bytes()
    assert (result["launch"], result["max_temp_c"], result["throttled"]) == ("app", 41.2, True)
    assert result["decode_tokens_per_s"] > 0 and result["peak_rss_bytes"] > 100e6
    here = cli_json("bench", bundles / "llama", *sizes)
    assert (result.keys(), result["kernels"]) == (here.keys(), here["kernels"])

    phone.pushed.clear()
    verified = cli_json("verify", bundles / "smol", "--device", url)
    assert (verified["versions"]["android"], verified["equal_bits"]) == ("15", True)
    assert phone.pushed == ["run.sh"]


def test_both_runners_count_alike_in_every_workload(phone, url, bundles, write_campaign, tmp_path):
    (tmp_path / "talk.txt").write_text("Hi\nAnd then?\n")
    sizes = {"prompt_tokens": 20, "new_tokens": 4}
    workloads = {
        "fixed": {"kind": "fixed", "runs": 2, **sizes},
        "talk": {"kind": "conversation", "file": "talk.txt", "new_tokens": 4, "runs": 1},
        "latency": {"kind": "latency", "inferences": 3, "runs": 2},
        "long": {"kind": "sustained", "duration_s": 0.5, **sizes},
    }
    models = {name: str(bundles / name) for name in ("npu-w8a8", "vlm", "segmenter")}
    arguments = write_campaign({"phone": url, "here": "local"}, models=models, workloads=workloads)
    assert cli_json("campaign", *arguments)["statuses"] == {"ok": 16}
    counts = counted_work(arguments[-1])
    assert counts["phone"] == counts["here"]


@pytest.mark.parametrize("name", ["yolov8", "enlarger-onnx", "plain", "split/whole"])
def test_the_app_checks_and_times_each_kind_of_graph(url, bundles, name):
    result = cli_json("bench", bundles / name, "--device", url, "--repeats", 1)
    assert result["launch"] == "app" and result["latency_ms"] > 0
    assert (result["frame_ms"] is None) == (name == "plain")
    assert bool(result["kernels"]) == (name == "yolov8")


def test_a_vision_model_on_the_engine_needs_no_onnx_runtime(build, runner, bundles, tmp_path):
    jars = [jar for jar in build.jars.iterdir() if not jar.name.startswith("onnxruntime")]
    classes = os.pathsep.join(map(str, [build.folder / "phone", *jars]))

    def events(name):
        (job := tmp_path / "job.json").write_text(json.dumps({"bundle": str(bundles / name)}))
        lines = run(shlex.split(runner)[0], "-cp", classes, "JvmPhone", job).splitlines()
        return {event["event"]: event for event in map(json.loads, lines)}

    on_engine = events("classifier")
    assert on_engine["loaded"]["kernels"] and "finished" in on_engine
    assert "needs ONNX Runtime" in events("classifier-onnx")["failed"]["message"]


def test_the_app_guesses_and_evicts_as_it_is_asked(url, bundles):
    flags = "--draft", bundles / "cpu-w4", "--prompt-lookup", "--kv-budget", 64, "--repeats", 1
    result = cli_json("bench", bundles / "llama", "--device", url, *flags, "--new-tokens", 20)
    assert (result["launch"], result["context"], result["prompt_tokens"]) == ("app", 64, 512)
    lent = cli_json("bench", bundles / "onnx-w4", "--device", url, *flags[2:], "--new-tokens", 20)
    assert (lent["launch"], lent["context"], lent["target"]) == ("app", 64, "onnx")


def test_the_app_times_several_clients(url, bundles):
    sizes = "--prompt-tokens", 20, "--new-tokens", 5, "--repeats", 1, "--clients", 3
    [sample] = cli_json("bench", bundles / "llama", "--device", url, *sizes)["samples"]
    assert (sample["prompt_tokens"], sample["new_tokens"]) == (60, 15)


def test_energy_from_the_apps_own_readings(url, bundles, write_campaign):
    keys = {
        "energy": True,
        "phase_s": 3,
        "gauge_updates": 3,
        "models": {"m": str(bundles / "llama")},
    }
    arguments = write_campaign({"phone": f"{url}&power_source=android_app"}, **keys)
    cli_json("campaign", *arguments)
    phases = trials(arguments[-1])[0]["result"]["energy"]["phases"]
    watts = {name: phase["mean_power_w"] for name, phase in phases.items()}
    assert watts == pytest.approx(dict.fromkeys(["idle", "prefill", "decode", "load"], 2), rel=0.01)


def test_wrong_results_on_the_phone_are_not_timed(url, bundles, tmp_path):
    pattern = {"shape": [1, 3, 32, 32], "values": [0.5]}
    faults = {
        "llama": ("reference", {"max_kl": -1}),
        "mistral": ("reference", {"logits_sha256": "0" * 64}),
        "classifier": ("probe", {"max_error": -1}),
        "segmenter": ("probe", {"bits": {"inputs": [pattern], "outputs_sha256": "0" * 64}}),
    }
    for name, (key, fault) in faults.items():
        manifest = shutil.copytree(bundles / name, tmp_path / name) / "edgekit.json"
        content = json.loads(manifest.read_text())
        content[key] |= fault
        manifest.write_text(json.dumps(content))
        failure = cli_json("verify", manifest.parent, "--device", url, exit_code=3)
        assert "wrong results" in failure["error"]
