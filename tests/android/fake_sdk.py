"""Just enough of an Android SDK for the real Android plugin to package an app that has no sources.

The platform is Robolectric's build of the real framework. ONNX Runtime's AAR is made of its jar for
desktops, so the APK's native libraries are Linux's, and would not load on a phone.
"""

import re
import zipfile
from pathlib import Path

from tests.support.tools import ROOT, program

#: The plugin looks for these, and runs none: it brings its own aapt2, R8 and signer.
BUILD_TOOLS = "aapt aapt2 aidl d8 dexdump split-select zipalign core-lambda-stubs.jar llvm-rs-cc"
TELEMETRY = """<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="ai.o">
  <uses-sdk android:minSdkVersion="24" android:targetSdkVersion="36" />
  <application>
    <provider android:name="ai.onnxruntime.TelemetryInitializer" android:authorities="telemetry" />
  </application>
</manifest>"""
INIT = """beforeSettings {{ dependencyResolutionManagement.repositories {{ exclusiveContent {{
    forRepository {{ maven {{ url = java.net.URI("{}") }} }}
    filter {{ includeModule("com.microsoft.onnxruntime", "onnxruntime-android") }}
}} }} }}"""


def _pinned(pattern):
    return re.search(pattern, (ROOT / "android_app/gradle/libs.versions.toml").read_text())[1]


def _copy(source, target, rename):
    with zipfile.ZipFile(source) as archive:
        for name in archive.namelist():
            if not name.endswith("/") and (new := rename(name)):
                target.writestr(new, archive.read(name))


def write_sdk(folder, gradle_home):
    platform, tools = folder / "platforms/android-36", folder / "build-tools/36.0.0"
    for place in (platform / "data", tools):
        place.mkdir(parents=True)
    (tools / "source.properties").write_text("Pkg.Revision=36.0.0\n")
    for name in BUILD_TOOLS.split():
        (tools / name).touch()
    (platform / "source.properties").write_text("Pkg.Revision=1\nAndroidVersion.ApiLevel=36\n")
    (platform / "build.prop").write_text("ro.build.version.sdk=36\n")
    (platform / "framework.aidl").touch()
    name = f"android-all-{_pinned('android-all:(.+).')}.jar"
    framework = next(gradle_home.glob(f"caches/modules-2/*/org.robolectric/*/*/*/{name}"))
    jdk = Path(program("javac")).resolve().parents[1]
    kept = re.compile(r"(?!javax?/|sun/|jdk/).*\.class|resources\.arsc|AndroidManifest\.xml")
    with zipfile.ZipFile(platform / "android.jar", "w") as jar:
        _copy(framework, jar, lambda name: kept.fullmatch(name) and name)
        for module in ("java.base", "java.logging"):
            classes = jdk / f"jmods/{module}.jmod"
            _copy(classes, jar, lambda name: name.count("/") > 1 and name.partition("classes/")[2])
    return folder


def write_onnxruntime(folder, jars):
    """Returns a Gradle init script that serves it. It has the provider of later versions."""
    version = _pinned('onnxruntime = "(.+)"')
    desktop = jars / f"onnxruntime-{version}.jar"
    place = folder / f"com/microsoft/onnxruntime/onnxruntime-android/{version}"
    place.mkdir(parents=True)
    natives = "ai/onnxruntime/native/linux-aarch64/"
    with zipfile.ZipFile(folder / "classes.jar", "w") as jar:
        _copy(desktop, jar, lambda name: name.endswith(".class") and name)
    with zipfile.ZipFile(place / f"onnxruntime-android-{version}.aar", "w") as aar:
        aar.write(folder / "classes.jar", "classes.jar")
        aar.writestr("AndroidManifest.xml", TELEMETRY)
        _copy(desktop, aar, lambda n: natives in n and n.replace(natives, "jni/arm64-v8a/"))
    (place / f"onnxruntime-android-{version}.pom").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>com.microsoft.onnxruntime</groupId>"
        f"<artifactId>onnxruntime-android</artifactId><version>{version}</version>"
        "<packaging>aar</packaging></project>"
    )
    (script := folder / "init.gradle.kts").write_text(INIT.format(folder.as_uri()))
    return script
