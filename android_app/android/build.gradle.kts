// edgekit-engine with ONNX Runtime. It has no code of its own.
plugins { kotlin("jvm") }

dependencies {
    "aar"(project(":engine", "aar"))
    "aar"(libs.onnxruntime.android)
}
